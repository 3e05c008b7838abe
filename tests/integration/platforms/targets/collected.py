"""python collected.py leak|garbage: the cycle collector is left to itself, and the process is killed at the end."""

import os
import signal
import sys
import time

import leakblame

KEPT = [None] * (6000 if sys.argv[1] == "leak" else 200)
for number in range(6000):
    with leakblame.request(f"req-{number}", "serve"):
        node = [bytes(20_000 + number % 2), *([] for _ in range(100))]  # planted: collected
        node.append(node)
        KEPT[number % len(KEPT)] = node
    if number % 10 == 0:
        time.sleep(0.001)
os.kill(os.getpid(), signal.SIGKILL)
