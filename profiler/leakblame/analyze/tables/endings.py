"""How a process ended, and whether the kernel's OOM killer did it."""

import signal
from math import inf

import numpy as np

from ...capture.format.image import Array
from ...capture.model import Capture, Process

LONGEST_START = 600
"""The most seconds that start-up is taken to last. A server that has marked no request by then is taken to be running
without marking them."""
_ENDED_BEFORE_COUNT = 1
"""A process can be the victim of an OOM kill if it ended up to this many seconds before the count of kills rose."""
_ENDED_AFTER_COUNT = 3
"""The same for an end after the rise. A killed process takes a while to be seen as ended."""


def is_over(process: Process) -> bool:
    return not (process.running or process.replaced_by_exec or process.detached)


def may_have_been_killed(process: Process) -> bool:
    """Whether SIGKILL may have ended the process.
    The shim notes every exit, so an end without one was by some signal."""
    return is_over(process) and process.exit_code is None and process.signal in (None, signal.SIGKILL)


def _earliest_end(capture: Capture, process: Process) -> float:
    samples = capture.watched.samples
    times = samples["time"][(samples["pid"] == process.pid) & (samples["time"] <= process.ended)]
    return process.ended if process.signal else max(process.started, float(times.max(initial=0)))


def oom_victims(capture: Capture) -> set[int]:
    """The indices of the processes that the OOM killer ended.
    Each rise in the cgroup's count of OOM kills goes to the killed process that ended nearest to it."""
    cgroup = capture.watched.cgroup
    killed = [at for at, one in enumerate(capture.processes) if may_have_been_killed(one) and one.ended < inf]
    killed = [at for at in killed if capture.processes[at].recorded or capture.processes[at].signal]
    victims: set[int] = set()
    earliest = {at: _earliest_end(capture, capture.processes[at]) for at in killed}
    for at in np.flatnonzero(np.diff(cgroup["oom_kills"]) > 0).tolist():
        before, after = cgroup["time"][at : at + 2]
        # An end that only the watcher saw came at some time after its last sample.
        near = [
            index
            for index in killed
            if before - _ENDED_BEFORE_COUNT <= capture.processes[index].ended
            and earliest[index] <= after + _ENDED_AFTER_COUNT
        ]
        near.sort(key=lambda index: abs(capture.processes[index].ended - after))
        count = int(cgroup["oom_kills"][at + 1] - cgroup["oom_kills"][at])
        victims.update([index for index in near if index not in victims][:count])
    return victims


def in_flight(capture: Capture, index: int) -> Array:
    """The indices of the requests that the process never finished, oldest first."""
    found = np.flatnonzero((capture.requests["process"] == index) & (capture.requests["ended"] == inf))
    return found[np.argsort(capture.requests["began"][found])]


def last_resident(capture: Capture, process: Process) -> int:
    samples = capture.watched.samples
    mine = samples[(samples["pid"] == process.pid) & (samples["time"] <= process.ended) & (samples["anonymous"] > 0)]
    return round(mine["anonymous"][-1]) if len(mine) else 0
