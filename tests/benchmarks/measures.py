"""What several benchmarks measure, and how they print it."""

import contextlib
import ctypes
import os
import statistics
import subprocess
import time
from pathlib import Path


def cpu_seconds(*pids):
    total, clock = 0.0, ctypes.c_int()
    for pid in pids:
        if not ctypes.CDLL(None).clock_getcpuclockid(pid, ctypes.byref(clock)):
            with contextlib.suppress(OSError):
                total += time.clock_gettime(clock.value)
    return total


def reaped_seconds(pid):
    """The CPU time of its children that have ended."""
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[13]) + int(fields[14])) / os.sysconf("SC_CLK_TCK")


def measured(command):
    """Its seconds, and the peak of its resident bytes."""
    began = time.perf_counter()
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    return time.perf_counter() - began, usage.ru_maxrss * 1024


def spread(values, unit="×", digits=2):
    middle, low, high = (f"{pick(values):.{digits}f}" for pick in (statistics.median, min, max))
    return f"{middle}{unit} ({low} to {high})"


def row(name, *cells):
    print(f"  {name:34}", *(f"{cell:28}" for cell in cells), flush=True)
