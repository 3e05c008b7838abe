"""What is seen from outside: a JVM, and the live views."""

import subprocess

import pytest
from support.harness import MIB, cli, python, run_command, started, target


@pytest.mark.needs("javac")
def test_a_jvm_leaks_only_if_its_old_generation_rises(record):
    java = ["java", "-Xmx256m", "-XX:+UseSerialGC", target("Heap.java")]
    report = record([*java, "leak", "paced"])
    leak = report.one("leak", kind="jvm")
    assert 25e6 < leak["bytes"] < 45e6 and report.done.stdout == "served\n"
    healthy = record(java)
    healthy.assert_healthy()
    healthy.assert_explained()
    assert healthy.json["accounting"]["parts"]["jvm"] > 20 * MIB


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
