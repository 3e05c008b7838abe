import functools
import itertools
import json
import os
import shutil
import subprocess
import sys
import uuid
from pathlib import Path

import pytest
from leakblame.capture.symbols import native, symbolizer

pytest.register_assert_rewrite("support")
pytest_plugins = ["pytester"]

from support import harness, needs  # noqa: E402

PTRACE_SEIZE = 0x4206
# Every process that a test starts inherits these. With a seed, the shim also keeps to one sampling interval.
os.environ.setdefault("LEAKBLAME_SEED", "1")
os.environ.setdefault("PYTHONHASHSEED", "0")


@pytest.fixture(scope="session", autouse=True)
def _symbols_are_read_once():
    """A capture that a test opens itself is named in this process, which keeps libpython's table from test to test.

    That saves half a second for each capture. The commands that tests run still start the real subprocess."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(symbolizer, "_function_table", functools.lru_cache(32)(symbolizer._function_table))
        patch.setattr(native, "_ask_symbolizer", lambda jobs, _: [json.loads(symbolizer.answer(job)) for job in jobs])
        yield


@pytest.fixture
def interpreter():
    """integration/pythons/ runs the tests that take this again, on each supported version."""
    return sys.executable


@pytest.fixture
def folders(tmp_path):
    return (tmp_path / f"capture-{number}" for number in itertools.count())


@pytest.fixture
def record(folders):
    return lambda *args, **kwargs: harness.record(next(folders), *args, **kwargs)


@pytest.fixture
def shm_name():
    """A prefix for segments, which are removed afterwards."""
    name = f"leakblame-test-{uuid.uuid4().hex[:8]}"
    yield name
    for path in Path("/dev/shm").glob(f"{name}*"):
        shutil.rmtree(path) if path.is_dir() else path.unlink()


@pytest.fixture(scope="session")
def leaky(tmp_path_factory):
    """One exact capture that many tests read: 2,000 bytes are leaked by each failed `POST /embed`."""
    return harness.record(tmp_path_factory.mktemp("leaky") / "capture", harness.python("service.py", 2000), "--exact")


@pytest.fixture(scope="session")
def healthy(tmp_path_factory):
    return harness.record(tmp_path_factory.mktemp("healthy") / "capture", harness.python("service.py", 0), "--exact")


@pytest.fixture(scope="session")
def may_attach():
    """Skips where ptrace is forbidden: by Yama for a user without privileges, or by a container's seccomp filter."""
    with harness.started(["sleep", "60"]) as sleeper:
        probe = f"import ctypes; exit(ctypes.CDLL(None).ptrace({PTRACE_SEIZE}, {sleeper.pid}, None, None))"
        if subprocess.run([sys.executable, "-c", probe]).returncode:
            (pytest.fail if os.environ.get("CI") else pytest.skip)("ptrace is not permitted here")


@pytest.fixture
def page():
    """A tab of real Chromium. Its script errors gather in `errors`."""
    from playwright.sync_api import sync_playwright

    with sync_playwright() as driver:
        chromium = shutil.which("chromium")
        browser = driver.chromium.launch(executable_path=chromium, chromium_sandbox=os.geteuid() != 0)
        tab = browser.new_page(viewport={"width": 1280, "height": 900})
        tab.errors = []
        tab.on("pageerror", lambda error: tab.errors.append(error))
        yield tab
        browser.close()


@functools.cache
def _has_gpu():
    return bool(shutil.which("nvidia-smi")) and not subprocess.run(["nvidia-smi", "-L"], capture_output=True).returncode


def pytest_collection_finish(session):
    """Installs what the chosen tests need, all at once."""
    names = {name for item in session.items for mark in item.iter_markers("needs") for name in mark.args}
    if any("page" in item.fixturenames for item in session.items):
        names |= {"chromium", "playwright"}
    if not session.config.option.collectonly:
        needs.install(*names)


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not _has_gpu():
        pytest.skip("no NVIDIA GPU")
    if item.get_closest_marker("root") and os.geteuid():
        (pytest.fail if os.environ.get("CI") else pytest.skip)("this test changes user or namespace, which takes root")
