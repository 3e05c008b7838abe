"""An attach leaves its target unharmed, or says why it cannot be made."""

import os
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest
from leakblame.linux import procfs
from leakblame.record.attaching import obstacles
from support.harness import (
    ALLOCATORS,
    KIB,
    LEAKBLAME,
    Report,
    assert_refused,
    attached,
    build,
    cli,
    python,
    run_command,
    started,
    wait_for,
)
from support.traffic import free_port, send, serving

PIPES = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
_CYCLES = """
import pathlib, sys
from leakblame.record.attaching.session import Request, attach
from leakblame.record.settings import Settings
for number in range(int(sys.argv[3])):
    folder = pathlib.Path(sys.argv[2], str(number))
    attach(Request(int(sys.argv[1]), Settings(folder, 4096), 0.02, False, False, False), len)
"""


def cycle(pid, folder, count):
    subprocess.run([sys.executable, "-c", _CYCLES, str(pid), folder, str(count)], check=True)


def footprint(pid):
    wait_for(lambda: len(os.listdir(f"/proc/{pid}/task")) == 3)
    counts = [len(os.listdir(f"/proc/{pid}/{name}")) for name in ("task", "fd")]
    return (
        counts,
        len(procfs.read(f"/proc/{pid}/maps").splitlines()),
        procfs.size(procfs.status(pid), "RssAnon"),
    )


def test_200_cycles_on_a_server_that_allocates_heavily(folders):
    with started([build("churn.c")], **PIPES) as server:
        server.stdout.readline()
        cycle(server.pid, next(folders), 10)
        counts, maps, resident = footprint(server.pid)
        cycle(server.pid, last := next(folders), 200)
        after = footprint(server.pid)
        assert after[0] == counts and after[1] <= maps + 2 and after[2] <= resident + 512 * KIB
        assert int(server.communicate("\n")[0]) > 1_000_000 and server.returncode == 0
    assert len(Report(last / "199").capture.rows) > 0


@pytest.mark.needs("fastapi", "uvicorn")
def test_cycles_fail_no_request(tmp_path):
    port, statuses, over = free_port(), [], threading.Event()

    def load():
        while not over.is_set():
            statuses.extend(
                response.status for response in send(port, [("GET", "/sync/1?leak=0"), ("GET", "/health/1")] * 20, 8)
            )

    with serving(
        [sys.executable, "-m", "uvicorn", "asgi_app:app", "--port", port, "--log-level", "error"], port
    ) as server:
        (clients := threading.Thread(target=load)).start()
        try:
            cycle(server.pid, tmp_path, 40)
            assert clients.is_alive()
        finally:
            over.set()
            clients.join()
    assert set(statuses) == {200} and len(statuses) > 500


@pytest.mark.needs("allocators")
@pytest.mark.parametrize("allocator", ["glibc", *ALLOCATORS])
def test_a_process_that_is_busy_on_every_thread(tmp_path, allocator):
    with started([build("churn.c"), "busy"], {"LD_PRELOAD": ALLOCATORS.get(allocator, "")}, **PIPES) as server:
        server.stdout.readline()
        cycle(server.pid, tmp_path, 8)
        assert server.poll() is None
    assert len(Report(tmp_path / "7").capture.rows) > 0


def test_attaching_again_while_the_last_detach_is_ending(tmp_path):
    with started([build("lingering.c", "-rdynamic")], **PIPES) as server:
        server.stdout.readline()
        cycle(server.pid, tmp_path, 3)
        assert server.communicate()[0].split() == ["held"] * 3 and server.returncode == 0


def test_recording_stops_by_itself_when_the_attacher_is_killed(folders):
    with started([build("churn.c")], **PIPES) as server:
        server.stdout.readline()
        with attached(server.pid, folder := next(folders)) as attacher:
            attacher.kill()
        wait_for(lambda: str(folder).encode() not in procfs.read(f"/proc/{server.pid}/maps"), 15)
        wait_for(lambda: len(os.listdir(f"/proc/{server.pid}/task")) == 3)
        Report(folder).assert_healthy()
        assert cli("attach", server.pid, "-o", next(folders), "--duration", "0.2").returncode == 0
        server.communicate()
        assert server.returncode == 0


@pytest.mark.needs("tornado")
def test_a_child_forked_while_the_hooks_are_being_imported_does_not_hang(folders):
    for _ in range(5):
        with started(python("forking.py"), **PIPES) as server:
            server.stdout.readline()
            with attached(server.pid, next(folders)):
                time.sleep(0.3)
            assert server.communicate()[0] == "0\n"


def test_with_no_safe_moment_it_gives_up(tmp_path):
    with started(
        [sys.executable, "-c", "import os; print(os.write(2, bytes(1 << 20)))"], stderr=-1, stdout=-1
    ) as writer:
        wait_for(lambda: procfs.read(f"/proc/{writer.pid}/syscall").startswith(b"1 "))
        assert_refused(cli("attach", writer.pid, "-o", tmp_path / "capture"), "It is as it was", "--watch-only")
        assert writer.communicate()[0] == f"{1 << 20}\n"
    assert not (tmp_path / "capture").exists()


@pytest.fixture
def attach(tmp_path):
    return lambda pid: cli("attach", pid, "-o", tmp_path / "refused", "--duration", "0.1")


def test_a_zombie_and_then_a_pid_that_is_gone(attach):
    with started(["true"]) as child:
        wait_for(lambda: procfs.stat(child.pid).state == "Z")
        assert_refused(attach(child.pid), "zombie")
    assert_refused(attach(child.pid), "no such process")


def test_a_static_binary(attach):
    with started([build("churn.c", "-static")], **PIPES) as server:
        server.stdout.readline()
        assert_refused(attach(server.pid), "statically linked", "--watch-only")


def test_a_process_that_is_being_recorded(attach, folders):
    with started(run_command(next(folders), python("running.py")), **PIPES) as recorder:
        assert_refused(attach(int(recorder.stdout.readline())), "already being recorded")
    with started(python("running.py"), **PIPES) as server, attached(int(server.stdout.readline()), next(folders)):
        assert_refused(attach(server.pid), "already being recorded")


@pytest.mark.needs("strace")
def test_another_tracer_is_named(attach):
    with started(["strace", "-o", os.devnull, *python("running.py")], **PIPES) as tracer:
        assert_refused(attach(int(tracer.stdout.readline())), f"strace ({tracer.pid})")


@pytest.mark.root
@pytest.mark.parametrize(
    ("target", "cause"),
    [(["setpriv", "--reuid=65534", "sleep", "60"], "another user (65534)"), (["sleep", "60"], "CAP_SYS_PTRACE")],
)
def test_without_the_capability(tmp_path, target, cause):
    with started(target) as server:
        wait_for(lambda: Path(f"/proc/{server.pid}/comm").read_text() == "sleep\n")
        command = ["setpriv", "--bounding-set=-sys_ptrace", *LEAKBLAME, "attach", str(server.pid), "-o", tmp_path]
        assert_refused(subprocess.run(command, capture_output=True, text=True), cause, "--cap-add SYS_PTRACE")


@pytest.mark.parametrize(("scope", "fix"), [(1, "--cap-add SYS_PTRACE"), (3, "reboot")])
def test_yama_is_named(scope, fix):
    """The setting is given to the explanation, as a test may not change the machine's."""
    said = obstacles.explain_refusal(procfs.status("self"), scope, capable=False)
    assert f"ptrace_scope is {scope}" in said and fix in said
