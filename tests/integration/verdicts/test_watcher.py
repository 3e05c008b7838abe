"""What is seen from outside: cgroups, a JVM, logs, and the live views."""

import shutil
import subprocess

import pytest
from support.harness import MIB, target, Report, cli, python, run_command, started
from leakblame.linux.cgroup import Cgroup

TREES = Path(__file__).with_name("cgroups")


@pytest.mark.parametrize(("version", "use", "kernel"), [(1, 4767744, 159744), (2, 4874240, 151552)])
def test_a_recorded_cgroup_tree(version, use, kernel):
    """Both were taken from Linux 6.1, after 4 MiB was put in /dev/shm and one process was killed at the limit."""
    cgroup = Cgroup.of("self", TREES / f"v{version}")
    alike = {"limit": 128 * MIB, "page_cache": 249856, "shared": 4 * MIB, "oom_kills": 1, "high": None}
    alike |= {"ooms": 1, "throttles": 0} if version == 2 else {"ooms": None, "throttles": None}
    assert (cgroup.version, cgroup.figures()) == (version, {"use": use, "kernel": kernel, **alike})


def test_a_pods_limit_binds_its_container(tmp_path):
    root = shutil.copytree(TREES / "v2", tmp_path / "root")
    (root / "sys/fs/cgroup/pod/memory.max").write_text("67108864\n")
    assert Cgroup.of("self", root).limit() == 64 * MIB
    assert Cgroup.of("self", tmp_path) is None


def test_a_jvm_leaks_only_if_its_old_generation_rises(record):
    java = ["java", "-Xmx256m", "-XX:+UseSerialGC", target("Heap.java")]
    report = record([*java, "leak"])
    leak = report.one("leak", kind="jvm")
    assert 25e6 < leak["bytes"] < 45e6 and report.done.stdout == "served\n"
    healthy = record(java)
    healthy.assert_healthy()
    healthy.assert_explained()
    assert healthy.json["accounting"]["parts"]["jvm"] > 20 * MIB


def test_a_leak_gets_the_time_left_until_the_limit(leaky):
    report = Report(leaky.folder)
    cgroup = report.capture.watched.cgroup
    cgroup["limit"], cgroup["use"], cgroup["page_cache"] = 1000 * MIB, 500 * MIB, 100 * MIB
    leak = report.one("leak")
    assert leak["facts"]["seconds_left"] == pytest.approx(600 * MIB / leak["bytes_per_second"], rel=0.01)


def test_top_shows_a_running_server_by_process_kind_and_label(tmp_path):
    command = run_command(tmp_path, python("workloads.py", "mappings", 320, "stay"))
    with started(command, stdout=subprocess.PIPE) as recorder:
        recorder.stdout.readline()
        shown = cli("top", tmp_path, env={"COLUMNS": 80}).stdout
    assert max(map(len, shown.splitlines())) <= 80 and "workloads.py" in shown
    assert "recording" in shown and "mmap" in shown
    label, ok, failed, aborted, held, unit, *_ = shown.splitlines()[-1].split()
    assert (label, ok, failed, aborted) == ("mappings", "320", "0", "0")
    assert (float(held), unit) == (pytest.approx(20, rel=0.05), "MiB")


def test_doctor_tries_recording_and_names_each_part():
    done = cli("doctor")
    assert done.returncode == 0
    assert [line.split()[:2] for line in done.stdout.splitlines()[:2]] == [["ok", "run"], ["ok", "Python"]]
    assert "attach" in done.stdout and "GPU" in done.stdout


def test_the_ledger_places_blocks_that_were_freed_at_exit(leaky):
    leaky.assert_explained()
    assert 8 * MIB < leaky.json["accounting"]["parts"]["heap"] < 11 * MIB
