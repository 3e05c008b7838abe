"""vLLM's tokens a second, bare and recorded. The two servers run side by side, and take turns at bursts.

It takes the folder of a model, in place of the tiny one of the tests.
"""

import contextlib
import statistics
import time

from support import llm
from support.harness import descendants

from .measures import cpu_seconds, row, spread

GENERATIONS, BURSTS, REQUESTS, TOKENS = 3, 16, 16, 32


def generation(scratch, model):
    """The recorded server's time and CPU time over the bare one's, for each pair of bursts."""
    servers, pairs = [], []
    with contextlib.ExitStack() as stack:
        for folder in (None, scratch / "capture"):
            port, server = stack.enter_context(llm.engine("vllm", scratch, folder, model=model))
            servers.append((port, [server.pid, *descendants(server.pid)]))
        for turn in range(-4, BURSTS):  # the first warm up
            taken = {}
            for at, (port, pids) in list(enumerate(servers))[:: 1 if turn % 2 else -1]:
                time.sleep(1.2)  # vLLM's processes spin for a second after their last work
                began, used = time.perf_counter(), cpu_seconds(*pids)
                llm.load(port, REQUESTS, clients=REQUESTS, kind="stream", tokens=TOKENS)
                taken[at] = time.perf_counter() - began, cpu_seconds(*pids) - used
            if turn >= 0:
                pairs.append((taken[1][0] / taken[0][0], taken[1][1] / taken[0][1], REQUESTS * TOKENS / taken[0][0]))
    return [statistics.median(column) for column in zip(*pairs, strict=True)]


def main(scratch, model=None):
    results = []
    for number in range(GENERATIONS):
        (scratch / str(number)).mkdir()
        results.append(generation(scratch / str(number), model))
    times, cpu, rates = zip(*results, strict=True)
    row("bare tokens a second", spread(rates, "", 0))
    row("time for each token", spread(times, digits=3))
    row("CPU, with the recorder's", spread(cpu, digits=3))
