"""`leakblame run`: descendants, signals, streams and errors."""

import os
import signal
import subprocess
import sys

import pytest
from support.harness import (
    Report,
    assert_refused,
    cli,
    kill_tree,
    line_of,
    python,
    run_command,
    started,
)

WAYS = ["fork", "exec", "shell", "scrubbed", "posix_spawn", "isolated", "daemon"]


@pytest.mark.parametrize(
    "way",
    [
        *WAYS,
        *(f"multiprocessing-{method}" for method in ("fork", "spawn", "forkserver")),
        pytest.param("unprivileged", marks=pytest.mark.root),
    ],
)
def test_a_descendant_is_recorded(record, way):
    report = record(python("family.py", way), "--exact")
    leak = report.one("leak")
    assert leak["bytes"] == pytest.approx(300 * 4000, rel=0.01)
    assert leak["site"]["line"] == line_of("family.py", "child")
    report.assert_none("worker-died")


def test_the_finding_is_the_same_while_running_and_after_everything_is_killed(tmp_path):
    command = run_command(tmp_path, python("workloads.py", "two_kib", 4000, "stay"))
    with started(command, stdout=subprocess.PIPE) as recorder:
        recorder.stdout.readline()
        running = Report(tmp_path).one("leak")
        kill_tree(recorder.pid)
    report = Report(tmp_path)
    for field in ("bytes", "bytes_per_request", "label", "requests", "stack"):
        assert report.one("leak")[field] == running[field]
    assert report.warns("did not finish")
    report.assert_none("limit", "worker-died")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.parametrize("send", [os.kill, os.killpg])
def test_a_signal_reaches_the_server_once(tmp_path, send, number):
    with started(run_command(tmp_path, python("signals.py")), stdout=subprocess.PIPE, start_new_session=True) as run:
        run.stdout.readline()
        send(run.pid, number)
        assert run.communicate()[0].split() == [number.name]
    assert run.returncode == 7


def test_streams_and_status_pass_through_and_findings_go_to_stderr(tmp_path):
    done = cli("run", "-o", tmp_path, "--", "sh", "-c", "cat; echo oops >&2; exit 3", input="hello")
    assert (done.returncode, done.stdout) == (3, "hello")
    assert done.stderr.startswith("oops\n") and "CANNOT TELL" in done.stderr


def test_a_signal_is_128_more(record):
    report = record(["sh", "-c", "kill -9 $$"], status=137)
    assert [process["signal"] for process in report.json["processes"]] == [9]


def test_mistakes_get_one_line(tmp_path):
    (tmp_path / "file").write_text("mine")
    assert_refused(cli("run", "-o", tmp_path / "a", "--", "no-such-program"), "command not found")
    assert_refused(cli("run", "-o", tmp_path / "file/a", "--", "true"), "cannot write")
    assert_refused(cli("run", "-o", tmp_path, "--", "true"), "not empty")
    assert_refused(cli("run", "--sample", "lots", "--", "true"), "not a size")
    assert_refused(cli("run", "--sample", "1K", "--exact", "--", "true"), "contradict")
    for path in (tmp_path, tmp_path / "file", tmp_path / "missing"):
        assert_refused(cli("report", path), "not a capture")
    assert [path.name for path in tmp_path.iterdir()] == ["file"]


def test_import_and_recorder_load_no_heavy_library():
    code = "import leakblame.cli.run, leakblame.record.launching.launch, leakblame.record.attaching.session, sys"
    code += "; print(*sys.modules)"
    assert not {"numpy", "pandas", "matplotlib"} & set(
        subprocess.check_output([sys.executable, "-c", code], text=True).split()
    )
