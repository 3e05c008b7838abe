"""python draining.py JOB IDLE: a worker with no marks runs 2,500 jobs in five seconds, and then has none for IDLE."""

import collections
import sys
import time

JOBS, SECONDS = 2500, 5
KEPT, RECENT = [], collections.deque(maxlen=200)


def keep(number):
    KEPT.append(bytes(20_000))  # planted: drained


def count(number):
    KEPT.extend([None] * 2500)  # planted: only a table


def fill_and_allocate(number):
    """It takes next to no CPU time. The recent blocks live long enough to be recorded, and show that it is busy."""
    RECENT.append(bytes(10_000))
    if number < JOBS / 2:
        KEPT.append(bytes(20_000))


def fill_and_compute(number):
    """Once the cache is full, only its CPU time shows that the worker is busy."""
    if number < JOBS / 2:
        KEPT.append(bytes(20_000))
    until = time.thread_time() + 0.0002
    while time.thread_time() < until:
        pass


start = time.monotonic()
for number in range(JOBS):
    globals()[sys.argv[1]](number)
    time.sleep(max(start + SECONDS * (number + 1) / JOBS - time.monotonic(), 0))
time.sleep(float(sys.argv[2]))
