"""speed [WORKLOAD...]: each workload bare and under each tool.

All of a workload's variants run side by side and take turns at short bursts. That is repeated with new processes, as
memory layout alone moves a result by a percent or two. CPU is that of every process that works for each request or
allocation. leakblame's recorder works by the clock, and `footprint` measures it.
"""

import contextlib
import itertools
import os
import statistics
import subprocess
import sys
import time
from collections import defaultdict

import environments
import numpy
import servers
from harness import TARGETS, build, descendants, run_command, started, wait_for
from traffic import ask, connect, free_port, is_up

from .measures import cpu_seconds, row, spread

GENERATIONS = 7


def memray(*options):
    return lambda command, path: [command[0], "-m", "memray", "run", "-q", *options, "-o", path, *command[1:]]


def with_settings(*settings):
    return lambda command, path: ["env", *settings, *command]


def heaptrack(*settings):
    return lambda command, path: ["env", *settings, "heaptrack", "-o", path, *command]


TOOLS = {
    "bare": (with_settings(), ""),
    "leakblame": (lambda command, path: run_command(path, command), "samples of all; requests, shm, CUDA"),
    "memray": (memray(), "malloc; Python frames"),
    "jemalloc's profiler": (
        with_settings("LD_PRELOAD=libjemalloc.so.2", "MALLOC_CONF=prof:true"),
        "samples of malloc; native frames",
    ),
    "heaptrack": (heaptrack(), "malloc; native frames"),
    "leakblame --exact": (lambda command, path: run_command(path, command, "--exact"), "all; both kinds of frame"),
    "memray, native and objects": (
        memray("--native", "--trace-python-allocators"),
        "malloc, objects; both kinds of frame",
    ),
    "heaptrack, PYTHONMALLOC=malloc": (heaptrack("PYTHONMALLOC=malloc"), "malloc, objects; native frames"),
    "tracemalloc": (with_settings("PYTHONTRACEMALLOC=25"), "Python's allocators; Python frames"),
}
CHEAP = ("bare", "leakblame", "jemalloc's profiler")


@contextlib.contextmanager
def loop(wrap, name, *arguments):
    command = wrap([sys.executable, TARGETS / "bench/loops.py", name, *arguments])
    with started(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:

        def burst(count):
            os.write(process.stdin.fileno(), b"%d\n" % count)
            next(line for line in process.stdout if line == "done\n")
            return [0]

        yield process, burst


@contextlib.contextmanager
def server(command, port, request, ready, env=None):
    with started(command, env, cwd=TARGETS / "bench", stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        wait_for(lambda: is_up(port, ready), 300)

        def burst(count):
            times = []
            with connect(port) as connection:
                for _ in range(count):
                    began = time.perf_counter()
                    assert ask(connection, *request).status == 200
                    times.append(time.perf_counter() - began)
            return times

        yield process, burst
        if "tritonserver" in str(command):  # killed, it would leave its region
            process.terminate()
            process.wait(60)


def uvicorn(wrap, app, request):
    port = free_port()
    command = [sys.executable, "-m", "uvicorn", app, "--port", port, "--log-level", "error", "--lifespan", "off"]
    return server(wrap(command), port, request, "/health", {"MODEL": environments.minilm()})


def triton(wrap, folder, model):
    port = free_port()
    command, env = servers.triton(folder, port, model)
    env["OPENBLAS_NUM_THREADS"] = 1
    return server(wrap(command), port, servers.inference(model, "id", "ok", 4096), "/v2/health/ready", env)


# How to start one, the size of a burst, the count of bursts, and the tools that can see it.
WORKLOADS = {
    "objects": (lambda wrap, _: loop(wrap, "objects"), 240, 24, TOOLS),
    "malloc": (
        lambda wrap, _: loop(wrap, "malloc", build("bench/malloc.c", "-O2", "-shared", "-fPIC")),
        3_000_000,
        16,
        list(TOOLS)[:-2],
    ),
    "minilm": (
        lambda wrap, _: uvicorn(wrap, "minilm:app", ("POST", "/embed", b"the quick brown fox " * 4)),
        24,
        30,
        TOOLS,
    ),
    "triton": (lambda wrap, folder: triton(wrap, folder, "dense"), 24, 30, CHEAP),
    "triton-empty": (lambda wrap, folder: triton(wrap, folder, "plain"), 200, 30, CHEAP),
    "empty": (lambda wrap, _: uvicorn(wrap, "empty:app", ("GET", "/")), 600, 30, CHEAP),
}


def generation(workload, paths):
    """For each tool, CPU seconds for one unit of work, and the 99th percentile of latency."""
    start, size, bursts, tools = WORKLOADS[workload]
    cpu, times = defaultdict(list), defaultdict(list)
    with contextlib.ExitStack() as stack:
        running = {
            name: stack.enter_context(
                start(lambda command, name=name: TOOLS[name][0](command, next(paths)), next(paths))
            )
            for name in tools
        }
        for turn in range(-1, bursts):  # the first warms up
            for name, (process, burst) in list(running.items())[:: 1 if turn % 2 else -1]:
                count = size if name in CHEAP else size // (40 if workload == "malloc" else 6)
                pids = [process.pid] * (not name.startswith("leakblame")) + descendants(process.pid)
                before = cpu_seconds(*pids)
                took = burst(count)
                if turn >= 0:
                    cpu[name].append((cpu_seconds(*pids) - before) / count)
                    times[name] += took
    return {name: (statistics.median(cpu[name]), numpy.percentile(times[name], 99)) for name in tools}


def main(scratch, *workloads):
    paths = (scratch / str(number) for number in itertools.count())
    for workload in workloads or WORKLOADS:
        results = [generation(workload, paths) for _ in range(GENERATIONS)]
        print(f"{workload}: {statistics.median(one['bare'][0] for one in results) * 1e6:.3f} µs of CPU each, bare")
        row("", "CPU", "p99" * bool(results[0]["bare"][1]), "sees")
        for name in list(results[0])[1:]:
            cpu, p99 = ([one[name][at] / one["bare"][at] for one in results if one["bare"][at]] for at in (0, 1))
            row(name, spread(cpu, digits=3), spread(p99) if p99 else "", TOOLS[name][1])
        row("leakblame adds", spread([(one["leakblame"][0] - one["bare"][0]) * 1e6 for one in results], " µs", 3))
