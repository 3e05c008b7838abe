"""`leakblame run`: a terminal, unusual programs, and its own size."""

import os
import pty
import shutil
import subprocess

import pytest
from support.harness import (
    MIB,
    build,
    python,
    run_command,
    started,
)


def test_ctrl_c_on_a_terminal_reaches_the_server_once(tmp_path):
    master, terminal = pty.openpty()
    command = ["setsid", "--ctty", "--wait", *run_command(tmp_path, python("signals.py"))]
    with started(command, stdin=terminal, stdout=subprocess.PIPE) as run:
        run.stdout.readline()
        os.write(master, b"\x03")
        assert run.communicate()[0].split() == ["SIGINT"]
    os.close(master), os.close(terminal)
    assert run.returncode == 7


def test_a_static_program_runs_with_a_warning(record, tmp_path):
    report = record([build("idle.c", "-static"), "0"])
    assert report.done.stdout == "ready\n" and report.warns("statically linked")


@pytest.mark.root
def test_a_setuid_program_runs_with_a_warning(record, tmp_path):
    program = shutil.copy(build("idle.c"), tmp_path)
    os.chown(program, 65534, -1)
    os.chmod(program, 0o4755)
    report = record([program, "0"])
    assert report.done.stdout == "ready\n" and report.warns("setuid")


def test_the_recorder_stays_under_25_mb(tmp_path):
    with started(run_command(tmp_path, python("workloads.py", "two_kib", 9000, "weights", "stay")), stdout=-1) as run:
        run.stdout.readline()
        with open(f"/proc/{run.pid}/status") as status:
            peak = next(int(line.split()[1]) for line in status if line.startswith("VmHWM"))
    assert peak * 1024 < 25e6


def test_max_size_holds_and_the_leak_is_still_found(record):
    report = record(python("workloads.py", "small_objects", 20_000), "--sample", "1K", "--max-size", "2M")
    leak = report.one("leak")
    assert sum(path.stat().st_size for path in report.folder.rglob("*") if path.is_file()) <= 2 * MIB
    assert report.warns("could write no more")
    assert leak["bytes_per_request"] == pytest.approx(20 * (48 + 49 + 8 * 6.4), rel=0.2)
