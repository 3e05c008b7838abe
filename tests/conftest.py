import functools
import itertools
import os
import shutil
import subprocess
import uuid
from pathlib import Path

import pytest

pytest.register_assert_rewrite("harness", "pages", "traffic")
pytest_plugins = ["pytester"]

from support import harness  # noqa: E402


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


@pytest.fixture
def page():
    """A tab of real Chromium. Its script errors gather in `errors`."""
    from playwright.sync_api import sync_playwright

    with sync_playwright() as driver:
        chromium = shutil.which("chromium")
        assert chromium, "install chromium"
        browser = driver.chromium.launch(executable_path=chromium, chromium_sandbox=os.geteuid() != 0)
        tab = browser.new_page(viewport={"width": 1280, "height": 900})
        tab.errors = []
        tab.on("pageerror", lambda error: tab.errors.append(error))
        yield tab
        browser.close()


@functools.cache
def _has_gpu():
    return bool(shutil.which("nvidia-smi")) and not subprocess.run(["nvidia-smi", "-L"], capture_output=True).returncode


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not _has_gpu():
        pytest.skip("no NVIDIA GPU")
    if item.get_closest_marker("root") and os.geteuid():
        (pytest.fail if os.environ.get("CI") else pytest.skip)("this test changes user or namespace, which takes root")
