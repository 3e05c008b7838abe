"""What an attach finds in a process that was started with nothing of ours."""

import contextlib
import os
import shutil
import subprocess
import sys
import threading
import time

from support import environments
import pytest
from support.harness import MIB, target, Report, assert_measures, attached, descendants, line_of, python, started, wait_for
from support.traffic import free_port, numbered, send, serving
from support.harness import ROOT


@contextlib.contextmanager
def running(command=None, **options):
    with started(command or python("running.py"), stdin=subprocess.PIPE, stdout=subprocess.PIPE, **options) as server:
        server.stdout.readline()

        def order(line):
            os.write(server.stdin.fileno(), f"{line}\n".encode())
            assert server.stdout.readline() == "done\n"

        server.order = order
        yield server
        server.stdin.close()
        assert server.wait(30) == 0


def assert_finds_the_leak(server, pid, folder):
    with attached(pid, folder):
        server.order("leak 2000")
    report = Report(folder)
    leak = report.one("leak")
    assert (leak["kind"], leak["pid"], leak["site"]["line"]) == ("python", pid, line_of("running.py", "running"))
    assert_measures(leak, "bytes", 2000 * 40 * 450, 0.2)
    return report


@pytest.mark.parametrize("version", environments.PYTHONS)
def test_each_python_twice(folders, version):
    with running(python("running.py", interpreter=environments.python(version))) as server:
        for _ in range(2):
            assert_finds_the_leak(server, server.pid, next(folders))


def test_uvicorn_under_load(tmp_path):
    port, statuses, over = free_port(), set(), threading.Event()
    requests, guilty = numbered(3000, "/task", "/health")

    def background():
        while not over.is_set():
            statuses.update(response.status for response in send(port, [("GET", "/health/1")] * 20, 4))

    with serving(
        [sys.executable, "-m", "uvicorn", "asgi_app:app", "--port", port, "--log-level", "error"], port
    ) as server:
        load = threading.Thread(target=background)
        load.start()
        with attached(server.pid, tmp_path):
            statuses.update(response.status for response in send(port, requests, 16))
        over.set()
        load.join()
    leak = Report(tmp_path).one("leak")
    assert (leak["label"], leak["site"]["line"]) == ("GET /task/{number}", line_of("asgi_app.py", "asgi"))
    assert len(leak["requests"]) >= 20 and set(leak["requests"]) <= guilty
    assert statuses == {200}


def test_a_tree_takes_workers_old_and_new(tmp_path):
    port = free_port()
    command = [
        sys.executable,
        "-m",
        "gunicorn",
        "wsgi_app:app",
        "-b",
        f"127.0.0.1:{port}",
        "-w",
        "2",
        "--log-level=error",
    ]
    requests, guilty = numbered(2000, "/plain", "/health")
    with serving(command, port, ready="/health/1?leak=0") as server:
        wait_for(lambda: len(descendants(server.pid)) == 2)
        with attached(server.pid, tmp_path, "--tree"):
            os.kill(server.pid, 21)  # SIGTTIN asks gunicorn for one more worker
            wait_for(lambda: len(list(tmp_path.glob("processes/*.lb"))) == 4)
            time.sleep(0.5)
            assert {response.status for response in send(port, requests, 6)} == {200}
        workers = descendants(server.pid)
    leak = Report(tmp_path).one("leak")
    assert sorted(leak["pids"]) == sorted(workers) and len(workers) == 3
    assert leak["label"].startswith("GET /plain/") and set(leak["requests"]) <= guilty


def test_a_full_cache_that_turns_over_is_no_leak(tmp_path):
    # Finer sampling now and then catches enough of the cache's small objects for a second, thin finding.
    with running() as server, attached(server.pid, tmp_path, "--sample", "256K"):
        server.order("turn_over 1000")
    report = Report(tmp_path)
    report.assert_healthy()
    assert report.one("undecided")["reason"] == "maybe-replacing"


def test_a_leak_is_not_taken_for_turnover_when_buffers_hide_it_from_the_totals(tmp_path):
    with running() as server:
        server.order("swing 1")
        with attached(server.pid, tmp_path):
            server.order("leak_and_swing 1000")
    report = Report(tmp_path)
    assert report.one("leak")["site"]["line"] == line_of("running.py", "beside a swing")
    assert report.analysis.findings[0].evidence.may_be_turnover


def test_earlier_memory_is_in_the_ledger_and_may_be_freed(tmp_path):
    with running() as server, attached(server.pid, tmp_path):
        server.order("drop_weights 10")
    report = Report(tmp_path)
    report.assert_healthy()
    report.assert_explained()
    assert 100 * MIB < report.json["accounting"]["parts"]["before_attach"] < 130 * MIB


def test_libraries_loaded_later_and_shared_memory(folders):
    late, shared = next(folders), next(folders)
    with running() as server:
        with attached(server.pid, late, "--exact"):
            server.order("late_library 300")
        with attached(server.pid, shared):
            server.order("shared 200")
    assert Report(late).all("leak")[0]["site"]["line"] == line_of("running.py", "late")
    assert Report(shared).one("leak", kind="shm")["bytes"] == pytest.approx(200 * 65536, rel=0.05)


@pytest.mark.root
def test_a_container_with_its_own_files_pids_network_and_user(tmp_path):
    inside = tmp_path / "inside"
    inside.mkdir()
    shutil.copy(target("running.py"), tmp_path)
    script = (
        f"mount -t tmpfs none /mnt && mkdir /mnt/python "
        f"&& mount --bind {environments.python('3.12').parents[1]} /mnt/python"
        f" && cp {tmp_path}/running.py /mnt && mount -t tmpfs none {ROOT} && mount -t tmpfs none /tmp"
        " && exec setpriv --reuid 65534 --regid 65534 --clear-groups /mnt/python/bin/python /mnt/running.py"
    )
    with running(["unshare", "--pid", "--net", "--fork", "--mount-proc", "sh", "-c", script], cwd="/") as server:
        report = assert_finds_the_leak(server, descendants(server.pid)[0], inside)
    leak = report.one("leak")
    assert "ljust(400)" in leak["site"]["source"]
    assert not report.json["warnings"]


def test_watch_only_loads_nothing_and_still_has_a_ledger(tmp_path):
    with running() as server, attached(server.pid, tmp_path, "--watch-only"):
        server.order("leak 2000")
        with open(f"/proc/{server.pid}/maps") as maps:
            assert "leakblame-attach" not in maps.read()
    report = Report(tmp_path)
    report.assert_none("leak")
    assert report.json["accounting"]["charged_bytes"] > 140 * MIB
    assert report.one("undecided")["bytes"] == pytest.approx(2000 * 40 * 450, rel=0.4)
