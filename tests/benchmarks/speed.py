"""speed [WORKLOAD...]: each workload bare and under each tool.

All of a workload's variants run side by side and take turns at short bursts. That is repeated with new processes, as
memory layout alone moves a result by a percent or two. CPU is that of every process that works for each request or
allocation. leakblame's recorder, its helpers and heap walks work by the clock, and are given as a share of one core.
The whole cost adds that to a workload that keeps one core busy.
"""

import contextlib
import itertools
import statistics
import time
from collections import defaultdict
from typing import NamedTuple

import numpy
from support.harness import descendants

from .measures import cpu_seconds, reaped_seconds, row, spread
from .tools import CHEAP, TOOLS
from .workloads import WORKLOADS

GENERATIONS = 5


class Cost(NamedTuple):
    cpu: float
    """Seconds for one unit of work, as `wall` is."""
    wall: float
    p99: float
    recorder: float
    """A share of one core."""


def recorder_seconds(name, process):
    return cpu_seconds(process.pid) + reaped_seconds(process.pid) if name.startswith("leakblame") else 0


def generation(workload, paths):
    start, size, bursts, tools = WORKLOADS[workload]
    cpu, wall, times = defaultdict(list), defaultdict(list), defaultdict(list)
    with contextlib.ExitStack() as stack:
        running = {
            name: stack.enter_context(
                start(lambda command, name=name: TOOLS[name][0](command, next(paths)), next(paths))
            )
            for name in tools
        }
        for turn in range(-1, bursts):  # the first warms up
            if turn == 0:
                since = time.perf_counter()
                recorded = {name: recorder_seconds(name, process) for name, (process, _) in running.items()}
            for name, (process, burst) in list(running.items())[:: 1 if turn % 2 else -1]:
                count = size if name in CHEAP else size // (40 if workload == "malloc" else 6)
                pids = [process.pid] * (not name.startswith("leakblame")) + descendants(process.pid)
                before, began = cpu_seconds(*pids), time.perf_counter()
                took = burst(count)
                if turn >= 0:
                    wall[name].append((time.perf_counter() - began) / count)
                    cpu[name].append((cpu_seconds(*pids) - before) / count)
                    times[name] += took
        return {
            name: Cost(
                statistics.median(cpu[name]),
                statistics.median(wall[name]),
                numpy.percentile(times[name], 99),
                (recorder_seconds(name, process) - recorded[name]) / (time.perf_counter() - since),
            )
            for name, (process, _) in running.items()
        }


def main(scratch, *workloads):
    paths = (scratch / str(number) for number in itertools.count())
    for workload in workloads or WORKLOADS:
        results = [generation(workload, paths) for _ in range(GENERATIONS)]
        has_requests = bool(results[0]["bare"].p99)
        print(f"{workload}: {statistics.median(one['bare'].cpu for one in results) * 1e6:.3f} µs of CPU each, bare")
        row("", "CPU", "p99" if has_requests else "wall time", "sees")
        for name in list(results[0])[1:]:
            pairs = [(one[name], one["bare"]) for one in results]
            waited = [cost.p99 / bare.p99 if has_requests else cost.wall / bare.wall for cost, bare in pairs]
            row(name, spread([cost.cpu / bare.cpu for cost, bare in pairs], digits=3), spread(waited), TOOLS[name][1])
            if name.startswith("leakblame"):
                row(
                    "  with its recorder",
                    spread([cost.cpu / bare.cpu + cost.recorder for cost, bare in pairs], digits=3),
                )
        row("leakblame adds", spread([(one["leakblame"].cpu - one["bare"].cpu) * 1e6 for one in results], " µs", 3))
