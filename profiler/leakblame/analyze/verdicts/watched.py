"""Rates and trends for growth that only the watcher sees, such as log files, threads and a JVM's heap."""

from collections.abc import Collection

import numpy as np

from ...capture.format.image import Array
from ..finding import Amount, Level, Rate
from ..tables.lifetimes import Lifetimes
from ..tables.progress import Axes
from ..tables.serving import Serving

_LEAST_REQUESTS = 10
"""With fewer requests than this, a rate is given per second only."""
_RISING_PARTS = 3
"""A level keeps rising only if it rises in each of this many parts of the time. Warm-up rises in the first alone."""
LEAST_POINTS = _RISING_PARTS + 1
"""The fewest readings that can show such a rise: one at each edge of the parts."""
_SLOWEST_RISE = 2
"""In any one part, it may rise up to this many times more slowly than on average."""


def rate_between(axes: Axes, start: float, end: float, growth: float, labels: Collection[int] = ()) -> Rate:
    """The rate is per request with these labels, or with any if none is given."""
    counts = [one for label, several in axes.traffic_counts.items() if label in labels or not labels for one in several]
    served = sum(float(np.diff(np.interp([start, end], one.time, one.total))[0]) for one in counts)
    per_second = float(growth / max(end - start, 1e-3))
    if served < _LEAST_REQUESTS:
        return Rate(per_second)
    return Rate(per_second, Amount.exactly(growth / served), round(served), "statistical", has_bounds=False)


def keeps_rising(time: Array, level: Array) -> bool:
    """Whether `level` rises throughout the time, with no part much slower than the rest."""
    marks = np.interp(np.linspace(time[0], time[-1], LEAST_POINTS), time, level)
    least_rise = (marks[-1] - marks[0]) / (_RISING_PARTS * _SLOWEST_RISE)
    return len(time) >= LEAST_POINTS and bool(np.diff(marks).min() > least_rise > 0)


def serving_window(serving: Serving, time: Array) -> Array:
    if serving.tree_last > serving.tree_first:
        return np.asarray((time >= serving.tree_first) & (time <= serving.tree_last + 0.2))
    return np.asarray(time <= serving.tree_end)


def between(level: Level, start: float, end: float) -> Level:
    times = np.concatenate([[start], level.times[(level.times > start) & (level.times < end)], [end]])
    return Level(times, np.interp(times, *level))


def gain(level: Level, start: float, end: float) -> float:
    return float(np.diff(np.interp([start, end], *level))[0])


def is_still_rising(level: Level, start: float, end: float, least: float) -> bool:
    """Whether it gained `least` in each half of the last third of this time. One step is no sign of more to come."""
    return bool(np.diff(np.interp(np.linspace(end - (end - start) / 3, end, 3), *level)).min() >= least)


def commonest_stack(lifetimes: Lifetimes, events: Array) -> int:
    """The commonest stack among the events of the commonest line, or 0 if there are no events."""
    sites = lifetimes.blame.site_of[events["stack"]]
    return int(np.bincount(events["stack"][sites == np.bincount(sites).argmax()]).argmax()) if len(events) else 0
