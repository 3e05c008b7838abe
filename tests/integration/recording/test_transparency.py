"""The server cannot tell that it is being recorded, or runs without the shim where it could."""

import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from leakblame.linux import procfs
from leakblame.record import environment as recorder_environment
from support.harness import (
    LAUNCHER,
    LEAKBLAME,
    Report,
    build,
    cli,
    environment,
    python,
    run_command,
    shim_alone,
    started,
    wait_for,
)


def output_of(*command):
    done = subprocess.run([*map(str, command)], capture_output=True, text=True, env=environment())
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout.splitlines()


@pytest.mark.parametrize("how", ["usual", "odd"])
def test_the_command_inherits_what_it_would_have(tmp_path, how):
    parent, program = python("odd_parent.py", how), [build("state.c"), "an argument"]
    bare = output_of(*parent, *program)
    assert output_of(*parent, LAUNCHER, "run", "--no-report", "-o", tmp_path, "--", *program) == bare
    assert (f"signal {signal.SIGPIPE:d}: 0x1 0" in bare) == ("LISTEN_PID is mine: 1" in bare) == (how == "odd")
    assert 2 << 20 in Report(tmp_path).capture.rows["size"]


@pytest.mark.parametrize("start", [[LAUNCHER], LEAKBLAME], ids=["launcher", "python -m"])
@pytest.mark.parametrize(("trap", "status"), [("trap '' PIPE", "1"), (":", "141")])
def test_a_write_to_a_closed_pipe_ends_as_it_would(tmp_path, start, trap, status):
    command = shlex.join(map(str, [*start, "run", "--no-report", "-o", tmp_path, "--", "yes"]))
    script = f"{trap}; {command} 2>/dev/null | true; echo ${{PIPESTATUS[0]}}"
    assert output_of("bash", "-c", script) == [status]


def test_a_pipe_that_the_server_closes_is_closed(tmp_path):
    reader, writer = os.pipe()
    command = run_command(tmp_path, ["bash", "-c", f"exec {writer}>&- >&-; read"])
    with (
        started(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, pass_fds=[writer]) as run,
        open(reader) as pipe,
    ):
        os.close(writer)
        assert (pipe.read(), run.stdout.read(), run.poll()) == ("", "", None)


UNFIT = {
    "address": (lambda: build("idle.c", "-fsanitize=address"), "sanitizer"),
    "thread": (lambda: build("idle.c", "-fsanitize=thread"), "sanitizer"),
    "musl": (lambda: build("idle.c", compiler="musl-gcc"), "musl"),
}


@pytest.mark.needs("musl-gcc")
@pytest.mark.parametrize("parent", ["none", "shell", "search", "scrubbed"])
@pytest.mark.parametrize("kind", UNFIT)
def test_a_program_that_cannot_take_the_shim_runs_without_it_and_says_so(tmp_path, kind, parent):
    program, cause = UNFIT[kind][0](), UNFIT[kind][1]
    before = {
        "none": [],
        "shell": ["sh", "-c", '"$0" "$1"; true'],
        "search": ["env", f"PATH={program.parent}"],
        "scrubbed": ["env", "-i"],
    }[parent]
    # The thread sanitizer of older compilers cannot start under some kernels' address randomization.
    command = ["setarch", "-R", *run_command(tmp_path, [*before, program.name if parent == "search" else program, "3"])]
    done = subprocess.run([*map(str, command)], capture_output=True, text=True, env=environment())
    assert (done.returncode, done.stdout) == (0, "ready\n"), done.stderr
    (said,) = done.stderr.splitlines()
    report = Report(tmp_path)
    assert "runs unrecorded" in said and cause in said and report.warns(cause)
    assert report.blind_spots() == ["unrecorded"]


@pytest.mark.needs("musl-gcc")
@pytest.mark.parametrize("before", [[], ["env"]])
def test_a_script_whose_interpreter_uses_musl(record, tmp_path, before):
    (script := tmp_path / "script").write_text(f"#! {UNFIT['musl'][0]()} 0\n")
    script.chmod(0o755)
    assert record([*before, script]).done.stdout == "ready\n"


def test_a_sanitizer_build_that_is_started_through_the_loader(record):
    program = build("state.c", "-fsanitize=address")
    done = record(["/lib64/ld-linux-x86-64.so.2", program, "", "word"], env={"ASAN_OPTIONS": "detect_leaks=0"}).done
    assert f"argument {program}\nargument \nargument word\n" in done.stdout


@pytest.mark.needs("g++")
def test_the_users_own_preload_of_a_sanitizer_stays(record):
    runtime = subprocess.check_output(["gcc", "-print-file-name=libasan.so"], text=True).strip()
    report = record(["sh", "-c", f"LD_PRELOAD=$LD_PRELOAD:{runtime} ASAN_OPTIONS=detect_leaks=0 printenv LD_PRELOAD"])
    assert report.done.stdout == f"{runtime}\n"


@pytest.fixture
def hidden_shim(tmp_path):
    tmp_path.chmod(0o700)
    return Path(shutil.copy(recorder_environment.SHIM, tmp_path))


@pytest.mark.root
def test_a_copy_of_the_shim_lies_where_nobody_else_could_put_one(hidden_shim, monkeypatch):
    monkeypatch.setattr(recorder_environment, "SHIM", hidden_shim)
    copy = recorder_environment.loadable_shim()
    assert copy.parent.name.startswith("leakblame-")  # as it is about to be removed
    try:
        assert copy.read_bytes() == hidden_shim.read_bytes() and recorder_environment.loadable_shim() == copy
        for path in (copy, *copy.parents):
            assert (path.stat().st_uid, path.stat().st_mode & 0o027) == (0, 0o005), path
    finally:
        shutil.rmtree(copy.parent)


@pytest.mark.root
def test_a_child_that_cannot_read_the_shim_starts_without_complaint(hidden_shim, tmp_path):
    env = environment(shim_alone(tmp_path / "capture", 1, hidden_shim))
    command = ["setpriv", "--reuid=65534", "printenv", "LD_PRELOAD"]
    done = subprocess.run(command, capture_output=True, text=True, env=env)
    assert (done.stdout, done.stderr) == ("", "")


# A stand-in for a file system that never answers.
HUNG_WATCHER = """
import os, threading
from leakblame.cli.main import main
from leakblame.record.watching import resident_pages, thread
def hang(*ignored):
    os.write(2, b"hung\\n")
    threading.Event().wait()
resident_pages.measure, thread._PATIENCE = hang, 0.1
main()
"""


def test_a_signal_is_passed_on_while_the_watcher_hangs(tmp_path):
    words = run_command(tmp_path, python("signals.py"))[len(LEAKBLAME) :]
    with started([sys.executable, "-c", HUNG_WATCHER, *words], stdout=subprocess.PIPE, stderr=subprocess.PIPE) as run:
        assert (run.stderr.readline(), run.stdout.readline()) == ("hung\n", "ready\n")
        run.terminate()
        assert (run.stdout.read(), run.wait()) == ("SIGTERM\n", 7)
    assert Report(tmp_path).warns("held up")


def test_the_signal_that_adds_a_worker_reaches_the_server_and_does_not_stop_the_recorder(tmp_path):
    script = "trap 'exit 5' TTIN; echo ready; while :; do sleep 0.05; done"
    with started(run_command(tmp_path, ["sh", "-c", script]), stdout=subprocess.PIPE) as run:
        run.stdout.readline()
        run.send_signal(signal.SIGTTIN)
        assert wait_for(run.poll) == 5


def test_the_launcher_is_the_same_command():
    assert output_of(LAUNCHER, "--help") == cli("--help").stdout.splitlines()


def test_a_recorder_that_was_stopped_for_a_while_sends_no_signal_of_its_own(tmp_path):
    script = "kill -STOP $PPID; sleep 2; kill -CONT $PPID; sleep 1; echo alive"
    assert output_of(*run_command(tmp_path, ["sh", "-c", script])) == ["alive"]


@pytest.mark.needs("strace")
def test_older_descriptors_are_checked_only_while_their_number_rises(record, tmp_path):
    """Another thread may be closing one, and the check would keep its file open."""
    tracing = ["strace", "-qq", "-o", tmp_path / "calls", "-e", "eventfd2,fstat"]
    record([*tracing, *python("steady_descriptors.py")])
    newest, checks = None, 0
    for made, checked in re.findall(r"^eventfd2.* (\d+)$|^fstat\((\d+)", (tmp_path / "calls").read_text(), re.M):
        newest = made or newest
        checks += int(checked or 0) >= 64 and checked != newest
    assert 0 < checks < 400


@pytest.mark.needs("strace")
def test_descriptors_are_counted_without_being_listed(tmp_path):
    """A listing holds each file for an instant. Kernels before 6.2 have no other way to count."""
    planted = [os.eventfd(0) for _ in range(20)]
    counter = "import sys; from leakblame.linux import procfs; print(procfs.count_descriptors(int(sys.argv[1])))"
    with started(["sleep", "60"], pass_fds=planted) as server:
        for descriptor in planted:
            os.close(descriptor)
        wait_for(lambda: procfs.stat(server.pid).state == "S")
        folder = f"/proc/{server.pid}/fd"
        tracing = ["strace", "-qqy", "-o", tmp_path / "calls", "-e", "getdents64,readlink"]
        assert output_of(*tracing, sys.executable, "-c", counter, server.pid) == ["23"]
        assert (folder in (tmp_path / "calls").read_text()) == (os.stat(folder).st_size == 0)


@pytest.mark.root
@pytest.mark.needs("strace")
@pytest.mark.parametrize("leaves_a_segment", [False, True])
def test_other_programs_are_looked_into_only_for_the_holders_of_a_segment(tmp_path, leaves_a_segment):
    script = 'mount -t tmpfs tmpfs /dev/shm; sleep 60 <&- >&- 2>&- & echo $!; "$@"'
    alone = ["unshare", "--ipc", "--pid", "--fork", "--mount-proc", "sh", "-c", script, "-"]
    tracing = ["strace", "-fqq", "-o", tmp_path / "calls", "-e", "openat"]
    server = ["sh", "-c", "echo >/dev/shm/left" if leaves_a_segment else "true"]
    (bystander,) = output_of(*alone, *tracing, *run_command(tmp_path / "capture", server))
    assert (f'"/proc/{bystander}/fd"' in (tmp_path / "calls").read_text()) == leaves_a_segment
