"""pause: the longest stall that a 1 ms loop sees over an attach, a second of recording and the detach."""

import os
import subprocess
import sys
import time
from collections import defaultdict

from support.harness import LEAKBLAME, python, started

from .measures import row, spread

TOOLS = {
    "nothing": lambda pid, path: ["sleep", "1"],
    "leakblame attach": lambda pid, path: [*LEAKBLAME, "attach", pid, "--duration", "1", "--no-report", "-o", path],
    "memray attach": lambda pid, path: [sys.executable, "-m", "memray", "attach", pid, "--duration", "1", "-o", path],
}


def longest_stall(server):
    os.write(server.stdin.fileno(), b"\n")
    return float(server.stdout.readline())


def main(scratch):
    stalls = defaultdict(list)
    for turn in range(7):
        for name, tool in TOOLS.items():
            with started(python("ticker.py"), stdin=subprocess.PIPE, stdout=subprocess.PIPE) as server:
                longest_stall(server)
                subprocess.run(tool(str(server.pid), scratch / f"{name}-{turn}"), check=True, capture_output=True)
                time.sleep(1.2)
                stalls[name].append(longest_stall(server))
    for name, found in stalls.items():
        row(name, spread(found, " ms", 1))
