"""soak [MINUTES [REQUESTS_A_WORKER]]: gunicorn at 1,000 requests a second under --rolling 32M and --listen.

Its workers are recycled, it starts a child a second, and a leak is switched on at 80%.
"""

import contextlib
import http.client
import os
import subprocess
import sys
import threading
import time

from leakblame.linux import procfs
from support import prometheus
from support.harness import LEAKBLAME, MIB, cli, descendants
from support.month import size_of
from support.traffic import ask, connect, free_port, serving

from .measures import cpu_seconds, measured, reaped_seconds, row

RATE, CLIENTS = 1000, 4


def client(port, number, until, served):
    began, sent = time.monotonic(), 0
    while time.monotonic() < until:
        with contextlib.suppress(OSError, http.client.HTTPException), connect(port) as connection:
            for _ in range(200):  # then to whichever worker takes it
                time.sleep(max(began + sent * CLIENTS / RATE - time.monotonic(), 0))
                sent += 1
                ask(connection, "GET", "/embed" if sent % 4 else "/health", None, {"X-Request-ID": f"{number}-{sent}"})
                served[number] += 1


def watch(folder, recorder, alerts, switch, seconds):
    began, alerted, tenth, most_disk, most_memory = time.monotonic(), None, 1, 0, 0
    spent = 0.0, 0.0
    row("minute", "disk, at most", "recorder's RSS, at most", "report", "CPU: recorder, helpers")
    while tenth <= 10:
        time.sleep(0.25)
        now = time.monotonic() - began
        most_disk = max(most_disk, size_of(folder))
        most_memory = max(most_memory, procfs.size(procfs.status(recorder), "VmRSS"))
        if now >= 0.8 * seconds:
            switch.touch()
        if not alerted and (firing := alerts.firing("LeakblameLeak")):
            alerted = now - 0.8 * seconds, firing[0]
        if now >= tenth * seconds / 10:
            # These are its helpers: the server's master is its only other child, and is not reaped until the end.
            before, spent = spent, (cpu_seconds(recorder), reaped_seconds(recorder))
            shares = (f"{(new - old) / (seconds / 10):.2%}" for old, new in zip(before, spent, strict=True))
            took, peak = measured([*LEAKBLAME, "report", folder])
            sizes = (f"{size / MIB:.1f} MiB" for size in (most_disk, most_memory))
            row(f"{now / 60:.0f}", *sizes, f"{took:.1f} s, {peak / MIB:.0f} MiB", ", ".join(shares))
            tenth, most_disk, most_memory = tenth + 1, 0, 0
    row("CPU in all: recorder, helpers", ", ".join(f"{one / seconds:.2%}" for one in spent))
    row("alert", f"{alerted[0]:.0f} s after the switch: {alerted[1]['annotations']}" if alerted else "none")


def servers_cpu(pids):
    """With that of their children that have ended."""
    stats = (procfs.read(f"/proc/{pid}/stat").rpartition(b") ")[2].split() for pid in pids)
    return sum(int(ticks) for fields in stats for ticks in fields[11:15]) / os.sysconf("SC_CLK_TCK")


@contextlib.contextmanager
def load(port, seconds, served):
    until = time.monotonic() + seconds
    clients = [threading.Thread(target=client, args=(port, number, until, served)) for number in range(CLIENTS)]
    for one in clients:
        one.start()
    yield
    for one in clients:
        one.join()


def main(scratch, minutes=20, each=100_000):
    port, metrics, seconds = free_port(), free_port(), float(minutes) * 60
    folder, switch, served = scratch / "capture", scratch / "switch", [0] * CLIENTS
    recycling = f"--max-requests {each} --max-requests-jitter {int(each) // 4}"
    command = [sys.executable, *f"-m gunicorn -b 127.0.0.1:{port} -w 2 --threads 2 {recycling} soak:app".split()]
    options, env = ("--rolling", "32M", "--listen", metrics), {"LEAK_SWITCH": switch}
    with serving(command, port, env=env, stderr=subprocess.DEVNULL) as bare:
        with load(port, seconds / 10, [0] * CLIENTS):
            pass
        row("CPU of the bare server", f"{servers_cpu([bare.pid, *descendants(bare.pid)]) / (seconds / 10):.2%}")
    with (
        open(scratch / "stderr", "w") as log,
        serving(command, port, folder=folder, options=options, env=env, stderr=log) as recorder,
        prometheus.scraping(scratch, [metrics], every="15s") as alerts,
    ):
        with load(port, seconds, served):
            watch(folder, recorder.pid, alerts, switch, seconds)
        row("CPU of the server, with the shim", f"{servers_cpu(descendants(recorder.pid)) / seconds:.2%}")
        fleet(scratch, folder)
    row("requests a second", f"{sum(served) / seconds:.0f}")
    print(*(line for line in (scratch / "stderr").read_text().splitlines() if "leakblame" in line), sep="\n")
    print(cli("report", folder).stdout)


def fleet(scratch, folder):
    copies = [scratch / f"replica-{number}" for number in range(50)]
    subprocess.run(["cp", "-r", folder, copies[0]], stderr=subprocess.DEVNULL)
    for copy in copies[1:]:
        subprocess.run(["cp", "-rl", copies[0], copy], check=True)
    took, peak = measured([*LEAKBLAME, "report", *copies])
    row("report over 50 copies", f"{took:.0f} s, {peak / MIB:.0f} MiB")
