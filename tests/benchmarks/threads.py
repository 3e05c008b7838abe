"""threads: what a request and a sample add, as more threads make them as fast as they can.

All variants take turns at bursts. A request's cost is what marking adds when next to nothing is sampled. A sample's is
what a fixed, fine interval adds to that.
"""

import contextlib
import itertools
import math
import os
import statistics
from collections import defaultdict

from support.harness import build, descendants, run_command

from .measures import cpu_seconds, row, spread
from .workloads import bursts_of

GENERATIONS, BURSTS, REQUESTS = 5, 12, 32_000
COUNTS = 1, 2, 16, 64
FINE = 64 << 10
SAMPLES_A_REQUEST = 32 * statistics.mean(-math.expm1(-size / FINE) for size in range(64, 64 + 8192))
VARIANTS = {"unmarked": ("1G", "unmarked"), "marked": ("1G",), "sampled": (FINE,)}


def generation(paths):
    """Nanoseconds of CPU for a request, by count and variant."""
    program, costs = build("threads.c", "-O2"), defaultdict(list)
    with contextlib.ExitStack() as stack:
        running = {}
        for count, (name, (interval, *words)) in itertools.product(COUNTS, VARIANTS.items()):
            command = run_command(next(paths), [program, count, *words], "--sample", interval)
            running[count, name] = stack.enter_context(bursts_of(command))
        for _, (key, (process, burst)) in itertools.product(range(BURSTS), running.items()):
            before = cpu_seconds(*descendants(process.pid))
            burst(REQUESTS)
            costs[key].append((cpu_seconds(*descendants(process.pid)) - before) / REQUESTS * 1e9)
    return {key: statistics.median(values[1:]) for key, values in costs.items()}


def main(scratch):
    paths = (scratch / str(number) for number in itertools.count())
    results = [generation(paths) for _ in range(GENERATIONS)]
    row(f"threads, on {os.cpu_count()} cores", "its own work", "a request adds", "a sample adds")
    for count in COUNTS:
        unmarked, marked, sampled = ([one[count, name] for one in results] for name in VARIANTS)
        requests = [with_it - without for with_it, without in zip(marked, unmarked, strict=True)]
        samples = [(with_it - without) / SAMPLES_A_REQUEST for with_it, without in zip(sampled, marked, strict=True)]
        row(str(count), *(spread(column, " ns", 0) for column in (unmarked, requests, samples)))
