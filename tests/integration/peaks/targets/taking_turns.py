"""python taking_turns.py SMALL LARGE: four workers serve one request at a time between them.

malloc keeps a worker's SMALL block once it is freed. A LARGE one gets a mapping of its own, so it cannot use that.
"""

import ctypes
import fcntl
import os
import sys
import time

import leakblame

SMALL, LARGE = map(int, sys.argv[1:])
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3
ctypes.CDLL(None).mallopt(M_TRIM_THRESHOLD, 2 * LARGE)
ctypes.CDLL(None).mallopt(M_MMAP_THRESHOLD, SMALL + 4096)


def work():
    for number in range(20):
        with open(sys.argv[0]) as turn:
            fcntl.flock(turn, fcntl.LOCK_EX)
            with leakblame.request(f"{os.getpid()}-{number}", "POST /embed"):
                held = b"x" * (LARGE if number % 2 else SMALL)
                time.sleep(0.02)
                del held
        time.sleep(0.02)
    time.sleep(1)
    os._exit(0)


for worker in [os.fork() or work() for _ in range(4)]:
    os.waitpid(worker, 0)
