"""What an attach finds in a process that was started with nothing of ours."""

import os
import shutil
import subprocess
import sys
import threading
import time

import pytest
from quick.attach.test_attach import assert_finds_the_leak, running
from support import environments
from support.harness import MIB, ROOT, Report, attached, descendants, line_of, python, started, target, wait_for
from support.traffic import free_port, numbered, send, serving


@pytest.mark.needs("fastapi", "uvicorn")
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


@pytest.mark.needs("flask", "gunicorn")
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


@pytest.mark.needs("flask")
def test_a_library_that_is_being_imported_at_the_attach_is_adapted_afterwards(tmp_path):
    with started(python("half_imported.py"), stdin=subprocess.PIPE, stdout=subprocess.PIPE) as server:
        assert server.stdout.readline() == "importing\n"
        with attached(server.pid, tmp_path):
            assert server.stdout.readline() == "True\n"
    report = Report(tmp_path)
    assert report.analysis.requests_by_label == {"GET /items/{name}": 20}
    assert not report.warns("adapter"), report
