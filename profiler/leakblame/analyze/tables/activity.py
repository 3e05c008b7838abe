"""When and how hard a process worked, as far as its allocations and its CPU time show."""

import numpy as np

from ...capture.format.image import Array

_NO_LONGER_ALLOCATING = 0.02
"""A program has finished its work once it allocates at under this share of its usual rate."""
_IDLE_CPU = 0.05
"""An idle process uses under this share of its usual CPU, for its timers and polling."""
_ROUNDING_TICKS = 2
"""User and system time are each rounded down to a tick, so their sum can rise by this much with no work done."""
_MEASURABLE_TICKS = 5 * _ROUNDING_TICKS
"""The use of the CPU is measured over at least this many ticks. Over fewer, its changes are mostly the rounding's."""


def stopped_allocating(born: Array, start: float, stop: float) -> float:
    """The time from which the process allocated next to nothing until `stop`, or `stop` if there is none.
    `born` has the times of all its rows."""
    born = np.sort(born[(born > start) & (born <= stop)])
    is_quiet = np.arange(len(born))[::-1] < _NO_LONGER_ALLOCATING * len(born) * (stop - born) / (stop - start)
    return float(born[is_quiet][0]) if is_quiet.any() else stop


def measurable(samples: Array) -> Array:
    """The first and last of a process's samples, and those between that are enough ticks from their neighbours to show
    its use of the CPU."""
    ticks, kept = samples["cpu"].tolist(), [0]
    for at, used in enumerate(ticks):
        if min(used - ticks[kept[-1]], ticks[-1] - used) >= _MEASURABLE_TICKS:
            kept.append(at)
    return samples[[*kept, -1]]


def idle_from(born: Array, samples: Array, start: float, stop: float) -> float:
    """The time from which the process neither allocated nor computed until `stop`, or `stop` if there is none.
    `samples` must be its own, from between those times."""
    if len(samples) < 2:
        return stop
    times, left = samples["time"], samples["cpu"][-1] - samples["cpu"]
    usual = left[0] / (times[-1] - times[0])
    is_quiet = left <= _ROUNDING_TICKS + _IDLE_CPU * usual * (times[-1] - times)
    return max(float(times[is_quiet][0]), stopped_allocating(born, start, stop))
