"""Runs real processes under the real shim, and reads what came of it."""

import contextlib
import functools
import hashlib
import json
import os
import select
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import leakblame
from leakblame.analyze.analysis import Analysis
from leakblame.capture.format import folder as capture_folder
from leakblame.capture.format import header
from leakblame.capture.format.layout import Notice
from leakblame.capture.opening import open_capture
from leakblame.capture.scope import WHOLE
from leakblame.record.environment import SHIM, capture_setting
from leakblame.report import document
from support import environments, needs

ROOT = Path(__file__).parents[2]
_TARGET_FOLDERS = [*ROOT.glob("tests/*/targets"), *ROOT.glob("tests/*/*/targets")]
LEAKBLAME = [sys.executable, "-m", "leakblame"]
LAUNCHER = Path(sys.executable).with_name("leakblame")
KIB, MIB = 1 << 10, 1 << 20
ALLOCATORS = {"jemalloc": "libjemalloc.so.2", "tcmalloc": "libtcmalloc_minimal.so.4", "mimalloc": "libmimalloc.so.2"}
QUIET = {
    "ORT_DISABLE_TELEMETRY": "1",
    "RAY_USAGE_STATS_ENABLED": "0",
    "BENTOML_DO_NOT_TRACK": "true",
    "PYTHONDONTWRITEBYTECODE": "1",
    "UVICORN_TIMEOUT_WORKER_HEALTHCHECK": "120",  # or it kills a worker that is slow to start on a busy machine
}


def environment(extra=None):
    return os.environ | QUIET | {name: str(value) for name, value in (extra or {}).items()}


def cli(*words, env=None, **options):
    command = [*LEAKBLAME, *map(str, words)]
    return subprocess.run(command, capture_output=True, text=True, env=environment(env), timeout=240, **options)


def assert_refused(done, *phrases):
    assert done.returncode == 2, done
    assert len(done.stderr.strip().splitlines()) == 1, done.stderr
    for phrase in phrases:
        assert phrase in done.stderr


def target(name):
    """The file of a program under test. Each is in the `targets` folder beside its tests, and no two share a name."""
    (path,) = [folder / name for folder in _TARGET_FOLDERS if (folder / name).exists()]
    return path


def python(script, *arguments, interpreter=sys.executable):
    return [interpreter, target(script), *arguments]


def as_a_library(source, folder, name):
    """Installs a target as release 1.4 of the module `name`, and gives the variables under which it is found."""
    (folder / f"fake_{name}-1.4.dist-info").mkdir(parents=True)
    (folder / f"fake_{name}-1.4.dist-info/RECORD").write_text(f"{name}.py,,\n")
    shutil.copy(target(source), folder / f"{name}.py")
    for path in folder.rglob("*"):
        os.utime(path, (1, 1))
    return {"PYTHONPATH": folder}


def build(source, *flags, compiler=None, name=None):
    """Compiles a target once for each content, set of flags and checkout, whose path is in its debug information."""
    path = target(source)
    compiler = compiler or {".c": os.environ.get("CC", "cc"), ".cpp": "g++", ".cu": "nvcc"}[path.suffix]
    sources = b"".join(file.read_bytes() for file in sorted(path.parent.glob("*.h"))) + path.read_bytes()
    key = hashlib.sha256(sources + repr((path, flags, compiler, name)).encode()).hexdigest()[:16]
    output = environments.CACHE / f"built-{key}" / (name or path.stem)
    with environments.building(output.parent.name) as folder:
        if folder:
            folder.mkdir()
            if compiler in needs.SYSTEM or compiler == "nvcc":
                needs.install(compiler)
            warnings = [] if compiler == "nvcc" else ["-Wall", "-Wextra", "-Werror", "-pthread", "-D_GNU_SOURCE"]
            options = ["-g", "-O0", *warnings, f"-I{leakblame.get_include()}"]
            subprocess.run([compiler, *options, path, "-o", output, *flags], check=True)
    return output


def on_newest_glibc():
    """Flags for `build`."""
    libraries = environments.newest_libraries()
    return [f"-Wl,--dynamic-linker={libraries}/ld-linux-x86-64.so.2,--disable-new-dtags,-rpath,{libraries}"]


def line_of(source, mark):
    """The line of a target that ends with this comment."""
    lines = target(source).read_text().splitlines()
    (number,) = [at for at, line in enumerate(lines, 1) if line.removesuffix(" */").endswith(f" planted: {mark}")]
    return number


def wait_for(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.02)
    return result


def descendants(pid):
    children = [
        int(child) for listed in Path(f"/proc/{pid}/task").glob("*/children") for child in read_if_there(listed).split()
    ]
    return children + [one for child in children for one in descendants(child)]


def read_if_there(path):
    with contextlib.suppress(OSError):
        return path.read_text()
    return ""


def command_of(pid):
    return read_if_there(Path(f"/proc/{pid}/cmdline")).split("\0")


def kill_tree(pid):
    """The root goes first, so that it sees none of the others die. A killed process runs on until it is next scheduled,
    so this waits for each."""
    handles = []
    for one in [pid, *descendants(pid)]:
        with contextlib.suppress(ProcessLookupError):
            handles.append(os.pidfd_open(one))
            os.kill(one, signal.SIGKILL)
    for handle in handles:
        (ended := select.poll()).register(handle, select.POLLIN)
        ended.poll(5000)
        os.close(handle)


@contextlib.contextmanager
def ending_strays(pid):
    """Afterwards, kills what is left of its present descendants. LitServe's workers outlive it."""
    handles = []
    for one in descendants(pid):
        with contextlib.suppress(ProcessLookupError):
            handles.append(os.pidfd_open(one))
    try:
        yield
    finally:
        for handle in handles:
            with contextlib.suppress(ProcessLookupError):
                signal.pidfd_send_signal(handle, signal.SIGKILL)
            os.close(handle)


@contextlib.contextmanager
def started(command, env=None, **options):
    with subprocess.Popen([*map(str, command)], env=environment(env), text=True, **options) as process:
        try:
            yield process
        finally:
            if process.poll() is None:
                kill_tree(process.pid)


class Report:
    def __init__(self, folder, request_log=None, done=None, scope=WHOLE):
        self.folder, self.done = Path(folder), done
        self.analysis = Analysis(open_capture(self.folder, request_log, scope))
        self.capture = self.analysis.capture

    @functools.cached_property
    def json(self):
        return json.loads(json.dumps(document.build([self.analysis])))

    def __repr__(self):
        lines = [
            f"{one['verdict']}: {one['summary']} {one['site'] and one['site']['line']}" for one in self.json["findings"]
        ]
        return "\n".join([*lines, *self.json["warnings"]])

    def open(self):
        return leakblame.open(self.folder)

    def all(self, verdict, **fields):
        wanted = {"verdict": verdict, **fields}.items()
        return [one for one in self.json["findings"] if wanted <= one.items()]

    def one(self, verdict, **fields):
        assert len(self.all(verdict, **fields)) == 1, repr(self)
        return self.all(verdict, **fields)[0]

    def assert_none(self, *verdicts):
        assert not [one for verdict in verdicts for one in self.all(verdict)], repr(self)

    def assert_healthy(self):
        self.assert_none("leak", "retention", "orphan", "limit", "worker-died")

    def assert_explained(self):
        accounting = self.json["accounting"]
        assert accounting["charged_bytes"] > 0
        assert abs(accounting["unexplained_bytes"]) <= 0.05 * accounting["charged_bytes"], accounting

    def assert_adds_up(self):
        """No byte is in two findings, and they explain nine tenths of any rise over 32 MiB."""
        rise = self.json["runs"][0]["rise"]
        whole = max(rise["end_bytes"] - rise["start_bytes"], 0)
        assert sum(one["rise_bytes"] for one in self.json["findings"]) == rise["explained_bytes"] <= whole + 1
        assert rise["explained_bytes"] + rise["unexplained_bytes"] == whole
        assert whole <= 32 * MIB or rise["explained_bytes"] >= 0.9 * whole, (rise, self)

    @property
    def coverage(self):
        return self.json["runs"][0]["coverage"]

    def blind_spots(self):
        return [spot["reason"] for spot in self.coverage["blind_spots"]]

    def warns(self, phrase):
        return any(phrase in warning for warning in self.json["warnings"])


def shim_alone(folder, interval, shim=SHIM, walks=False):
    """Makes a capture, and gives the variables under which a program records into it with no recorder."""
    capture_folder.create(folder, interval)
    return {"LD_PRELOAD": shim, "LEAKBLAME_CAPTURE": capture_setting(folder, interval, "none", False, walks)}


def run_command(folder, command, *options):
    return [*LEAKBLAME, "run", "--no-report", "-o", folder, *options, "--", *command]


def record(folder, command, *options, env=None, status=0, **more):
    done = cli(*run_command(folder, command, *options)[len(LEAKBLAME) :], env=env, **more)
    assert done.returncode == status, done.stderr[-3000:]
    return Report(folder, done=done)


@contextlib.contextmanager
def attached(pid, folder, *options):
    """Detaches with Ctrl-C."""
    with started(
        [*LEAKBLAME, "attach", pid, "--no-report", "-o", folder, *options], stderr=subprocess.PIPE
    ) as attacher:
        said = attacher.stderr.readline()
        assert f" {pid} into " in said, said
        yield attacher
        attacher.send_signal(signal.SIGINT)
        assert attacher.wait(60) in (0, -signal.SIGKILL), attacher.stderr.read()


def wait_until_hooked(pid, folder):
    """`attach --tree` says that it is recording before it has reached the process's descendants."""

    def hooked():
        headers = filter(None, map(header.read, folder.glob("processes/*.lb")))
        return {one.pid for one in headers if one.notices & Notice.HOOKED}

    wait_for(lambda: {pid, *descendants(pid)} <= hooked())


def functions(finding):
    return [frame["function"] for frame in finding["stack"]]


def assert_measures(finding, field, planted, rel):
    """To within `rel`, or where the sampler chose a coarse interval, four of the standard errors that it reports."""
    error = (finding[f"{field}_high"] - finding[f"{field}_low"]) / 4
    assert error < planted / 4, f"too few samples to test {finding['summary']}"
    assert abs(finding[field] - planted) <= max(rel * planted, 4 * error), finding["summary"]
