"""The server's life is its own: the recorder neither outlasts a dead one nor keeps one from starting."""

import contextlib
import os
import shlex
import signal
import socket
import subprocess
from pathlib import Path

import pytest
from leakblame.capture.format import heap_walk_header
from leakblame.capture.format.layout import WalkState
from leakblame.record.launching import past_runs
from support.harness import Report, cli, line_of, python, record, run_command, started, wait_for
from support.traffic import ask, connect, free_port, is_up

PIPES = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
CONTAINER = "unshare", "--pid", "--fork", "--kill-child", "--mount-proc"
ROLLING = "--rolling", "8M"


@pytest.mark.parametrize(("way", "status"), [("SIGSEGV", 139), ("SIGKILL", 137), ("3", 3)])
def test_a_failed_command_ends_the_run_and_its_helper_is_left_as_it_would_be(tmp_path, way, status):
    with started(run_command(tmp_path, python("dying_server.py", way)), stdout=subprocess.PIPE) as run:
        helper = int(run.stdout.readline())
        try:
            assert run.wait(60) == status
            assert Path(f"/proc/{helper}/auxv").read_bytes()
        finally:
            os.kill(helper, signal.SIGKILL)
    report = Report(tmp_path)
    ending = report.json["runs"][0]["ending"]
    assert (way if way.startswith("SIG") else "status 3") in ending and f"1 process behind ({helper})" in ending
    report.assert_none("worker-died")
    assert "The command, " in cli("report", tmp_path).stdout


@pytest.mark.root
@pytest.mark.parametrize(("way", "status"), [("SIGSEGV", 139), ("0", 0)])
def test_as_a_containers_first_process_it_ends_with_the_command(tmp_path, way, status):
    with started([*CONTAINER, *run_command(tmp_path, python("dying_server.py", way))], **PIPES) as run:
        assert run.wait(60) == status
    assert "1 process behind" in Report(tmp_path).json["runs"][0]["ending"]


@pytest.mark.root
def test_the_last_walk_is_finished_and_is_no_process_that_was_left_behind(tmp_path):
    with started([*CONTAINER, *run_command(tmp_path, python("holding.py", "in_a_list"), "--sample", "16K")]) as run:
        assert run.wait(60) == 0
    report = Report(tmp_path)
    assert report.json["runs"][0]["ending"] is None and report.one("leak")["held_by"]["status"] == "held"
    (last,) = tmp_path.glob("processes/*.look2")
    assert heap_walk_header.parse(last.read_bytes()).state == WalkState.DONE


def test_what_a_dead_server_left_does_not_record_into_the_next_runs_capture(tmp_path):
    os.mkfifo(go := tmp_path / "go"), os.mkfifo(done := tmp_path / "done")
    orphan = f"(read _ < {go}; {shlex.join(map(str, python('service.py', 2000)))}; echo > {done}) > /dev/null 2>&1"
    assert record(tmp_path / "capture", ["sh", "-c", f"{orphan} & exit 1"], *ROLLING, status=1)
    report = record(tmp_path / "capture", ["sh", "-c", f"echo > {go}; read _ < {done}"], *ROLLING)
    assert len(report.json["processes"]) == 1 and not report.json["runs"][0]["requests"]


def test_a_command_that_succeeds_has_no_ending_to_tell(tmp_path):
    assert record(tmp_path, ["true"]).json["runs"][0]["ending"] is None


@contextlib.contextmanager
def leaking(folder, *options, before=()):
    """A server that leaks for as long as it runs, and the first line that the recorder said."""
    with started([*before, *run_command(folder, python("churning.py", 3000), *ROLLING, *options)], **PIPES) as run:
        yield run, run.stderr.readline()


def read_until(run, phrase):
    assert any(phrase in line for line in run.stderr)


def assert_comes_to_find_the_leak(folder):
    (leak,) = wait_for(lambda: [one for one in Report(folder).all("leak") if one["bytes"] > 3e6], 120)
    assert leak["site"]["line"] == line_of("churning.py", "churning")
    assert leak["bytes_per_request"] == pytest.approx(3000, rel=0.35)


@pytest.mark.root
@pytest.mark.parametrize(
    ("fault", "cure", "cause"),
    [
        ("cat /dev/zero > $0/log 2> /dev/null", "rm $0/log", "No space left"),
        ("mount -o remount,ro $0", "mount -o remount,rw $0", "Read-only"),
    ],
)
def test_a_disk_that_cannot_be_written_only_delays_the_recording(tmp_path, fault, cure, cause):
    earlier = " ".join(map(str, run_command("$0/capture", ["true"], *ROLLING)))
    script = f'mount -t tmpfs -o size=32m disk $0; {earlier}; {fault}; exec "$@"'
    port, before = free_port(), ["unshare", "--mount", "sh", "-c", script, tmp_path]
    with leaking(tmp_path / "capture", "--listen", port, before=before) as (run, said):
        assert cause in (said if cause in said else run.stderr.readline())
        wait_for(lambda: is_up(port))
        with connect(port) as connection:
            assert b"\nleakblame_recording 0\n" in ask(connection, "GET", "/metrics").body
        subprocess.run(["nsenter", "-t", str(run.pid), "--mount", "sh", "-c", cure, tmp_path], check=True)
        read_until(run, "has begun")
        inside = Path(f"/proc/{run.pid}/root{tmp_path}/capture")
        assert_comes_to_find_the_leak(inside)
        assert len(list(inside.glob("earlier/2*"))) == 1


def test_a_folder_in_use_is_left_alone_and_taken_over_when_it_is_free(tmp_path):
    with started(run_command(tmp_path, ["cat"], *ROLLING), stdin=subprocess.PIPE) as first:
        wait_for(lambda: list(tmp_path.glob("processes/*.lb")))
        with leaking(tmp_path) as (second, said):
            assert "being recorded into" in said
            first.communicate("")
            read_until(second, "has begun")
            assert_comes_to_find_the_leak(tmp_path)
    (earlier,) = tmp_path.glob("earlier/*")
    assert [process["command"] for process in Report(earlier).json["processes"]] == [["cat"]]


def test_a_port_in_use_is_opened_when_it_is_free(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        with leaking(tmp_path, "--listen", port) as (run, said):
            assert "cannot listen" in said
            taken.close()
            read_until(run, "listening on")
            with connect(port) as connection:
                assert b"\nleakblame_recording 1\n" in ask(connection, "GET", "/metrics").body


@pytest.mark.parametrize("manifest", ['{"format": 2, "star', '{"format": 99}', "\0" * 200])
def test_a_damaged_earlier_capture_is_moved_aside(tmp_path, manifest):
    assert cli("run", "--no-report", *ROLLING, "-o", tmp_path, "--", "true").returncode == 0
    (tmp_path / "manifest.json").write_text(manifest)
    assert cli("run", "--no-report", *ROLLING, "-o", tmp_path, "--", "echo", "up").stdout == "up\n"
    assert [one.read_text() for one in tmp_path.glob("earlier/*/manifest.json")] == [manifest]
    assert Report(tmp_path).json["runs"][0]["command"][0] == "echo"


@pytest.mark.parametrize(("name", "cause"), [("notes.txt", "not empty"), ("manifest.json", "another program's")])
def test_a_folder_with_other_files_is_left_alone_and_the_command_runs(tmp_path, name, cause):
    (tmp_path / name).write_text("{}")
    done = cli("run", *ROLLING, "-o", tmp_path, "--", "sh", "-c", "echo up; exit 5")
    assert (done.returncode, done.stdout) == (5, "up\n")
    (said,) = done.stderr.splitlines()
    assert cause in said and os.listdir(tmp_path) == [name]


def test_a_crash_loop_pushes_out_longer_healthy_runs_and_not_the_run_that_led_to_it(tmp_path):
    for name, seconds, status in [("healthy", 3, 0), ("guilty", 2, 1), *[("loop", 0, 1)] * 3]:
        script = f"sleep {seconds}; head -c 3M /dev/zero > {tmp_path}/processes/{name}; exit {status}"
        cli("run", "--no-report", "--rolling", "4M", "-o", tmp_path, "--", "sh", "-c", script)
    assert {path.name for path in tmp_path.glob("earlier/*/processes/[a-z]*")} == {"control", "guilty", "loop"}


@pytest.mark.parametrize(
    ("history", "kept"),
    [
        ([(86400, False), (60, True), (1, True), (1, True)], 1),  # a bad release
        ([(108000, True), (86400, True), (0.3, True), (1, True), (0.3, True)], 1),  # killed daily, then for good
        ([(4, False), (0.5, True), (1, True), (1, True)], 1),  # no longer than the loop's own
        ([(9, False), (60, True), (1, True), (1, True), (20, False)], 1),  # since rolled back
    ],
)
def test_the_run_that_led_to_a_crash_loop_is_worth_most(history, kept):
    runs = [past_runs.Run(at, seconds, failed, Path(str(at))) for at, (seconds, failed) in enumerate(history)]
    assert past_runs.by_worth(runs)[0] == runs[kept]
