"""Programs that are hard on a profiler behave as they would alone."""

import subprocess
import sys

import pytest
from support import environments
from support.harness import build, line_of, python, target

NATIVE = ["forks", "unloading", "thread_churn", "small_stacks", "fibers", "signal_handlers", "exceptions", "recursion"]


@pytest.fixture(scope="module")
def plugin():
    return build("plugin.c", "-shared", "-fPIC")


@pytest.mark.parametrize("mode", ["--sample=4K", "--exact"])
@pytest.mark.parametrize("name", NATIVE)
def test_native(record, plugin, name, mode):
    report = record([build("stress.cpp"), name, plugin], mode)
    assert (report.done.stdout, report.json["warnings"]) == ("survived\n", [])
    report.assert_none("leak")


def test_starting_inside_newlocale_leaves_its_lock_sound(record, plugin):
    report = record(
        ["timeout", "-s", "KILL", "20", build("churn.c", "-Wl,--no-as-needed", plugin)], stdin=subprocess.DEVNULL
    )
    assert report.done.stdout == "ready\n"


def test_5000_short_lived_children(record):
    report = record([build("stress.cpp"), "children"])
    kept = sum(process["command"] == ["true"] and process["exit_code"] == 0 for process in report.json["processes"])
    folded = report.json["runs"][0]["folded"]
    assert kept + sum(one["processes"] for one in folded) == 5000 and not any(one["failed"] for one in folded)
    report.assert_healthy()


@pytest.mark.needs("gevent", "uvloop")
@pytest.mark.parametrize(
    ("name", "version"),
    [
        ("green_threads", None),
        ("libuv", None),
        ("recursion", None),
        ("recursion", "3.14"),
        ("interpreters", "3.14"),
        ("threads", "3.14t"),
    ],
)
def test_python(record, name, version):
    interpreter = environments.python(version) if version else sys.executable
    report = record(python("runtimes.py", name, interpreter=interpreter), "--sample", "8K")
    assert report.done.stdout == "survived\n"
    if version == "3.14t":
        assert report.warns("frames cannot be read")
    else:
        leak = report.one("leak")
        assert (leak["label"], leak["site"]["line"]) == ("even", line_of("runtimes.py", "runtimes"))
        assert leak["bytes_per_request"] == pytest.approx(10_000, rel=0.15)


@pytest.mark.needs("go")
def test_go_with_cgo(record, tmp_path):
    subprocess.run(["go", "build", "-o", tmp_path / "cgo", target("cgo.go")], check=True)
    report = record([tmp_path / "cgo"], "--exact")
    rows = report.capture.rows
    assert report.done.stdout == "survived\n"
    assert rows["size"][(rows["died"] == float("inf")) & (rows["size"] == 20_000)].sum() == 4_000_000
