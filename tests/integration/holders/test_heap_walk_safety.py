"""A heap walk never harms the server."""

import contextlib
import json
import os
import shutil
import signal
import subprocess
import sys
import time

import pytest
from benchmarks import looks
from leakblame.capture.format import heap_walk_header, journal
from leakblame.capture.format.layout import WalkFlag, WalkState
from leakblame.linux import procfs
from leakblame.record.heap_walks import safety
from leakblame.record.heap_walks.channel import Channel
from support import environments, stand_ins
from support.copies import stop_a_copy
from support.harness import MIB, Report, build, descendants, python, shim_alone, started, wait_for

GIB = 1 << 30


def walks_of(report):
    return [entry for entry in journal.read(report.folder) if entry["type"] == "look"]


@pytest.mark.parametrize("words", [[], ["subreaper"]], ids=str)
def test_the_server_sees_nothing_and_none_of_its_code_runs_in_the_copy(record, tmp_path, words):
    report = record(python("walked.py", *words), "--sample", "4K", cwd=tmp_path)
    assert json.loads(report.done.stdout) == [] and not list(tmp_path.glob("ran-in-a-copy-*"))
    assert len(walks_of(report)) >= 2 and len(report.json["processes"]) == 1
    assert {one["label"]: one["held_by"]["status"] for one in report.all("leak")} == {"keep": "held", "lose": "lost"}


@pytest.mark.parametrize("fault", ["crash", "hang"])
def test_a_fault_in_the_walk_costs_only_the_proof_of_loss(record, tmp_path, fault):
    report = record(
        python("walked.py", build("awkward_type.c", "-shared", "-fPIC"), fault), "--sample", "4K", cwd=tmp_path
    )
    assert json.loads(report.done.stdout) == [] and not list(tmp_path.glob("core*"))
    held_by = {one["label"]: one["held_by"] for one in report.all("leak")}
    assert held_by["keep"]["path"] == "walked.KEPT[…]"
    assert (held_by["lose"]["status"], held_by["lose"]["reason"]) == ("unknown", "incomplete")


@pytest.mark.needs("fastapi", "gevent", "gunicorn", "uvicorn", "uvloop")
@pytest.mark.parametrize("server", looks.SERVERS)
def test_walks_under_load_fail_no_request(tmp_path, server):
    outcome = looks.under_load(tmp_path, server, 12)
    assert (outcome.answered, outcome.failed) == (12, 0) and outcome.served > 12


@pytest.mark.needs("gunicorn")
def test_a_walk_that_is_under_way_answers_a_second_request(tmp_path):
    """The recorder and `leakblame holders` can both ask. Two copies would share one file for their answers."""
    port, running = looks.serve(tmp_path / "capture", "threads")
    with running as run, looks.Load(port):
        _, channel = wait_for(lambda: (found := looks.busiest(tmp_path / "capture"))[1].header().requests and found)
        room = safety.Room(allowance=1024, most_anonymous=1024)

        def stop_a_walk():
            if not channel.is_walking():
                channel.ask(room)
            copy = stop_a_copy(run.pid)
            if copy and all(head.state != WalkState.RUNNING for head in channel.heads()):
                return os.kill(copy, signal.SIGCONT)  # it had finished
            return copy

        copy = wait_for(stop_a_walk)
        try:
            wait_for(lambda: not channel.is_waiting())
            taken = channel.header().walks.taken
            channel.ask(room)
            wait_for(lambda: not channel.is_waiting())
            assert channel.header().walks.taken == taken
        finally:
            os.kill(copy, signal.SIGCONT)
        assert looks.walk(tmp_path / "capture").state == WalkState.DONE


@contextlib.contextmanager
def asked_to_walk(folder, command):
    """A target that has been asked for a heap walk while it waits for its input, and its channel."""
    env = shim_alone(folder, 1 << 20, walks=True)
    with started(command, env, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as worker:
        assert worker.stdout.read(1) == "."
        wait_for(lambda: procfs.stat(worker.pid).state == "S")
        channel = Channel(max(folder.glob(f"processes/{worker.pid}-*.lb")))
        channel.ask(safety.Room(allowance=1024, most_anonymous=1024))
        yield worker, channel


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("version", ["3.9", "3.11", "3.14"])
def test_a_signal_that_comes_during_the_pause_is_handled_before_the_server_blocks(folders, version, threads):
    command = python("blocking.py", threads, interpreter=environments.python(version))

    def stop_in_the_pause():
        """False if the pause was missed. Outside it, Python has a brief race of its own with any signal."""
        with asked_to_walk(next(folders), command) as (worker, channel):
            fed_at, deadline = 0, time.monotonic() + 60
            while not channel.header().walks.taken:
                assert time.monotonic() < deadline
                if time.monotonic() > fed_at + 0.5:
                    os.write(worker.stdin.fileno(), b".")
                    fed_at = time.monotonic()
            while not channel.heads()[0].pause:
                if descendants(worker.pid) and not int(procfs.status(worker.pid)["SigBlk"], 16):
                    break
            worker.terminate()
            if channel.heads()[0].pause:
                return False
            assert worker.wait(20) == 7
            return True

    wait_for(stop_in_the_pause, 120)


def test_a_long_native_call_does_not_put_a_walk_off_for_ever(tmp_path):
    with asked_to_walk(tmp_path, python("one_long_call.py")) as (worker, channel):
        os.write(worker.stdin.fileno(), b".")
        assert worker.wait(60) == -signal.SIGKILL and channel.header().walks.taken == 1


def test_a_server_with_a_seccomp_filter_of_its_own_makes_no_walk(record):
    report = record(python("holding.py", "in_a_list", "no_clone"), "--sample", "16K", env={"PAUSE": 0.002})
    assert report.one("leak")["held_by"]["reason"] == "seccomp" and not list(report.folder.rglob("*.look*"))


def test_a_walk_keeps_no_closed_file_open(record, tmp_path):
    report = record([build("closing.c")], cwd=tmp_path, stdin=subprocess.DEVNULL)
    assert report.done.stdout.split() == ["0", "0", "0"] and report.one("leak")["held_by"]["status"] == "held"
    assert sum(not walk["flags"] & WalkFlag.AT_THE_END for walk in walks_of(report)) >= 1


@pytest.mark.needs("strace")
def test_without_close_range_the_copy_ends_at_once(record):
    refusing = ["strace", "-f", "-qq", "-o", os.devnull, "-e", "close_range", "-e", "inject=close_range:error=ENOSYS"]
    report = record([*refusing, *python("service.py", 2000)], "--sample", "4K")
    assert report.one("leak", label="POST /embed")["held_by"]["reason"] == "old-kernel"


@pytest.mark.root
@pytest.mark.parametrize(("limit", "reason"), [(3, "few-tasks"), (500, None)])
def test_a_walk_takes_no_task_slot_that_the_server_may_need(record, limit, reason):
    report = record(python("few_slots.py", limit))
    assert report.done.stdout == "0\n" and report.one("leak")["held_by"]["reason"] == reason
    assert bool(list(report.folder.rglob("*.look*"))) == (not reason)


@pytest.mark.parametrize(("way", "reason"), [("registered", "long-pause"), ("unregistered", None)])
def test_no_walk_copies_memory_that_cuda_has_pinned_even_at_the_end(record, way, reason):
    """With the STAND-IN driver, which like NVIDIA's leaves VmPin at 0."""
    env = {"LD_LIBRARY_PATH": stand_ins.driver().parent}
    report = record(python("offloading.py", way), "--sample", "4K", env=env)
    assert report.one("leak")["held_by"]["reason"] == reason
    assert bool(list(report.folder.rglob("*.look*"))) == (not reason)


def test_what_is_too_large_or_too_near_its_limit_is_refused(tmp_path):
    def of(size, **more):
        return safety.Subject({"RssAnon": f"{size >> 10} kB", "VmPTE": f"{size >> 19} kB"}, **more)

    assert [safety.pauses_too_long(0, of(size * GIB), tmp_path) for size in (10, 11)] == [False, True]
    assert [safety.pauses_too_long(0, of(GIB, registered=size * MIB), tmp_path) for size in (99, 999)] == [False, True]
    assert not safety.pauses_too_long(0, of(99 * MIB, registered=64 * GIB), tmp_path)  # it is shared memory
    assert [safety.obstacle(of(400 * MIB), free * MIB, 0) for free in (500, 700)] == ["near-limit", None]
    assert [safety.obstacle(of(40 * GIB), free * GIB, 0) for free in (8, 12)] == ["near-limit", None]
    whole = of(8 * GIB, is_killed_whole=True)
    assert [safety.obstacle(whole, free * GIB, 0) for free in (8, 9)] == ["near-limit", None]


def test_a_cache_that_would_pass_the_limit_gets_a_warning(record, tmp_path):
    """A stand-in for the limit: it is written into the journal."""
    report = record(python("holding.py", "in_a_limited_deque"), "--sample", "16K", env={"REQUESTS": 300})
    figures = {"limit": 256 * MIB, "use": 64 * MIB, "page_cache": 0}
    last = report.capture.manifest.started + round(report.capture.end * 1e9)
    with open(report.folder / journal.NAME, "a") as file:
        file.write("\n" + json.dumps({"type": "cgroup", "time": last, "figures": figures}))
    assert Report(report.folder).warns("holding.RECENT[…] will reach about") and not report.warns("will reach")


def test_a_damaged_walk_is_left_out(leaky, folders):
    whole = next(leaky.folder.rglob("*.look2")).read_bytes()
    for spoilt in (whole[:200], whole[: heap_walk_header.BYTES] + b"\xff" * len(whole), whole[:100] + whole[101:]):
        shutil.copytree(leaky.folder, folder := next(folders))
        for path in folder.rglob("*.look*"):
            path.write_bytes(spoilt)
        assert Report(folder).one("leak")["held_by"]["status"] == "unknown"


def test_the_pytest_plugin_names_the_holder(pytester):
    pytester.makepyfile(
        test_kept="KEPT = []\ndef test_it(assert_no_leak): assert_no_leak(lambda: KEPT.append(bytes(999)))"
    )
    pytester.run(sys.executable, "-m", "pytest").stdout.fnmatch_lines(
        ["*held by    test_kept.KEPT[[]…] *a list of 401 items*"]
    )
