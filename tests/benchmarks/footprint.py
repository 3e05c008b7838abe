"""footprint: start-up time, memory, disk, and the watcher's cost. It takes 11 GiB."""

import statistics
import subprocess
import sys
import time

from leakblame.linux import procfs
from support.harness import LEAKBLAME, MIB, Report, environment, run_command, shim_alone, started
from support.traffic import ask, connect, free_port, serving

from .measures import cpu_seconds, row, spread

_HOLDERS = """
import os, time
for _ in range(19):
    if not os.fork():
        break
held = bytearray(b"x") * (512 << 20)
print(flush=True)
time.sleep(600)
"""


def milliseconds(command, env=None):
    began = time.perf_counter()
    subprocess.run(command, env=env, stdout=subprocess.DEVNULL, check=True)
    return (time.perf_counter() - began) * 1000


def start_up(folder):
    shimmed = environment(shim_alone(folder, 0))
    for name, command in (("native", ["/bin/true"]), ("Python", [sys.executable, "-c", "pass"])):
        added = [
            statistics.median(milliseconds(command, shimmed) - milliseconds(command, environment()) for _ in range(20))
            for _ in range(5)
        ]
        row(f"start-up added, {name}", spread(added, " ms"))
    row("leakblame --help", spread([milliseconds([*LEAKBLAME, "--help"]) for _ in range(15)], " ms", 0))


def written(folder):
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def memory_and_disk(folder):
    """A healthy FastAPI route at 1,000 requests a second. Disk is the last two minutes of three, times 720."""
    port, sizes = free_port(), []
    command = [sys.executable, "-m", "uvicorn", "asgi_app:app", "--port", port, "--log-level", "error"]
    with serving(command, port, folder=folder) as recorder, connect(port) as connection:
        began = time.monotonic()
        for number in range(180_001):
            ask(connection, "GET", f"/sync/{number}?leak=0")
            time.sleep(max(0, began + number / 1000 - time.monotonic()))
            if number % 60_000 == 0:
                sizes.append(written(folder))
        rate, peak = 180_000 / (time.monotonic() - began), int(procfs.status(recorder.pid)["VmHWM"].split()[0])
    row("disk a day", f"{(sizes[3] - sizes[1]) * 720 / MIB:.0f} MiB", f"at {rate:.0f} requests a second")
    row("memory in the server", f"{Report(folder).json['accounting']['parts']['leakblame'] / MIB:.1f} MiB")
    row("the recorder's peak", f"{peak * 1024 / 1e6:.1f} MB")


def watcher(folder):
    with started(run_command(folder, [sys.executable, "-c", _HOLDERS]), stdout=subprocess.PIPE) as recorder:
        for _ in range(20):
            recorder.stdout.readline()
        time.sleep(20)
        before = cpu_seconds(recorder.pid)
        time.sleep(100)
        row("watcher, 20 processes and 10 GiB", f"{cpu_seconds(recorder.pid) - before:.2f}% of a core")
        row("the recorder's peak", f"{procfs.size(procfs.status(recorder.pid), 'VmHWM') / 1e6:.1f} MB")


def main(scratch, *parts):
    for part in (start_up, memory_and_disk, watcher):
        if part.__name__ in parts or not parts:
            part(scratch / part.__name__)
