"""What the verdicts on growth that only the watcher sees have in common."""

import numpy as np

from ...capture.format.image import Array
from ..finding import Amount, Rate
from ..tables.progress import Axes
from ..tables.serving import Serving

_LEAST_REQUESTS = 10


def rate_between(axes: Axes, start: float, end: float, growth: float) -> Rate:
    counts = [one for several in axes.traffic_counts.values() for one in several]
    served = sum(float(np.diff(np.interp([start, end], one.time, one.total))[0]) for one in counts)
    per_second = float(growth / max(end - start, 1e-3))
    if served < _LEAST_REQUESTS:
        return Rate(per_second)
    return Rate(per_second, Amount.exactly(growth / served), round(served), "statistical", has_bounds=False)


def keeps_rising(time: Array, level: Array) -> bool:
    """Whether `level` rises in each third of the time, by at least half of an even share. It takes four points."""
    marks = np.interp(np.linspace(time[0], time[-1], 4), time, level)
    return len(time) >= 4 and bool(np.diff(marks).min() > (marks[-1] - marks[0]) / 6 > 0)


def serving_window(serving: Serving, time: Array) -> Array:
    if serving.tree_last > serving.tree_first:
        return np.asarray((time >= serving.tree_first) & (time <= serving.tree_last + 0.2))
    return np.asarray(time <= serving.tree_end)
