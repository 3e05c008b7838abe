"""What an attach finds in a process that was started with nothing of ours."""

import contextlib
import os
import subprocess

import pytest
from leakblame.analyze.analysis import Analysis
from leakblame.analyze.holders.table import Holders
from support.harness import (
    MIB,
    Report,
    assert_measures,
    attached,
    line_of,
    python,
    started,
)

pytestmark = pytest.mark.usefixtures("may_attach")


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


def test_a_leak_is_found_by_one_attach_and_again_by_the_next(folders, interpreter):
    with running(python("running.py", interpreter=interpreter)) as server:
        for _ in range(2):
            assert_finds_the_leak(server, server.pid, next(folders))


def test_a_full_cache_that_turns_over_is_no_leak(tmp_path):
    # Finer sampling now and then catches enough of the cache's small objects for a second, thin finding.
    with running() as server, attached(server.pid, tmp_path, "--sample", "256K"):
        server.order("turn_over 1000")
    report = Report(tmp_path)
    report.assert_healthy()
    assert report.one("undecided")["reason"] == "maybe-replacing"


def test_garbage_at_a_detach_is_not_put_down_to_shutdown(tmp_path):
    with running() as server, attached(server.pid, tmp_path):
        server.order("cycle 600")
    report = Report(tmp_path)
    report.assert_none("leak")
    holders = Holders(Analysis(report.capture).lifetimes)
    seen = [one for sightings in holders.sightings for one in sightings if one.time > report.capture.watched.detach]
    assert "garbage" in {one.held_by.status for one in seen}
    assert "shut-down" not in {one.held_by.reason for one in seen}


def test_watch_only_loads_nothing_and_still_has_a_ledger(tmp_path):
    with running() as server, attached(server.pid, tmp_path, "--watch-only"):
        server.order("leak 2000")
        with open(f"/proc/{server.pid}/maps") as maps:
            assert "leakblame-attach" not in maps.read()
    report = Report(tmp_path)
    report.assert_none("leak")
    assert report.json["accounting"]["charged_bytes"] > 140 * MIB
    assert report.one("undecided")["bytes"] == pytest.approx(2000 * 40 * 450, rel=0.4)
