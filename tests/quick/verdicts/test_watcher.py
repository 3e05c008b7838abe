"""Cgroups, limits and the ledger."""

import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from leakblame.analyze.evidence import TimeLeft
from leakblame.analyze.verdicts.oom import first_to_run_out
from leakblame.capture.format.layout import Kind
from leakblame.linux.cgroup import Cgroup
from support.harness import LEAKBLAME, MIB, Report, python, run_command

TREES = Path(__file__).with_name("cgroups")


@pytest.mark.parametrize(("version", "use", "kernel"), [(1, 4767744, 159744), (2, 4874240, 151552)])
def test_a_recorded_cgroup_tree(version, use, kernel):
    """Both were taken from Linux 6.1, after 4 MiB was put in /dev/shm and one process was killed at the limit."""
    cgroup = Cgroup.of("self", TREES / f"v{version}")
    alike = {"limit": 128 * MIB, "page_cache": 249856, "shared": 4 * MIB, "oom_kills": 1, "high": None, "peak": None}
    alike |= {"ooms": 1, "throttles": 0} if version == 2 else {"ooms": None, "throttles": None}
    assert (cgroup.version, cgroup.figures()) == (version, {"use": use, "kernel": kernel, **alike})


def test_a_pods_limit_binds_its_container(tmp_path):
    root = shutil.copytree(TREES / "v2", tmp_path / "root")
    (root / "sys/fs/cgroup/pod/memory.max").write_text("67108864\n")
    assert Cgroup.of("self", root).limit() == 64 * MIB
    assert Cgroup.of("self", tmp_path) is None


def test_a_leak_gets_the_time_left_until_the_limit(leaky):
    report = Report(leaky.folder)
    cgroup = report.capture.watched.cgroup
    cgroup["limit"], cgroup["use"], cgroup["page_cache"] = 1000 * MIB, 500 * MIB, 100 * MIB
    leak = report.one("leak")
    assert leak["facts"]["seconds_left"] == pytest.approx(600 * MIB / leak["bytes_per_second"], rel=0.01)


def test_leaks_against_one_limit_reach_it_sooner_than_either_would():
    heap, segments, device = TimeLeft(60, "limit", MIB), TimeLeft(30, "limit", MIB), TimeLeft(25, "gpu", MIB)
    assert first_to_run_out([segments, None, device]) == device
    assert first_to_run_out([heap, segments, device]) == TimeLeft(20, "limit", MIB)


def test_the_ledger_places_blocks_that_were_freed_at_exit(leaky):
    leaky.assert_explained()
    assert 8 * MIB < leaky.json["accounting"]["parts"]["heap"] < 11 * MIB


HELD_UP = """
import time
from leakblame.cli.main import main
from leakblame.record.watching.watcher import Watcher

real, last = Watcher.{method}, 0

def held_up(*arguments):
    global last
    result = real(*arguments)
    if time.monotonic() > last + 0.05:
        time.sleep(0.1)
        last = time.monotonic()
    return result

Watcher.{method} = held_up
main()
"""


@pytest.mark.parametrize("method", ["_read", "_figures"])
def test_a_sample_is_true_of_its_time_though_the_recorder_loses_its_core(tmp_path, method):
    """A sleep stands in for a busy machine, during each sample's reading or after it. A sample that was dated after the
    sleep would be up to 10 MiB behind, and at the end of start-up that would read as a rise while serving."""
    words = run_command(tmp_path / "capture", python("steady_rise.py"), "--no-holders")[len(LEAKBLAME) :]
    subprocess.run([sys.executable, "-c", HELD_UP.format(method=method), *words], check=True, timeout=120)
    capture = Report(tmp_path / "capture").capture
    rows, samples = capture.rows, capture.watched.samples
    born = np.sort(rows["born"][(rows["kind"] == Kind.HEAP) & (rows["size"] >= MIB)])
    samples = samples[(samples["time"] > born[0]) & (samples["time"] < born[-1])]
    behind = np.searchsorted(born, samples["time"]) - samples["heap"] // MIB
    assert len(behind) >= 3 and abs(np.median(behind)) <= 3, behind
