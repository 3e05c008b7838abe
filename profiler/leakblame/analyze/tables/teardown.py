"""When a program that exits by itself began to free what it had kept.

`main` returns, and `atexit` callbacks and destructors run, before the shim is told of an exit.
"""

import numpy as np

from ...capture.format.image import Array
from ...capture.format.layout import Kind
from .activity import stopped_allocating

_LEAST_SECONDS = 0.3
"""Teardown is sought in this many seconds before the exit, even in a short run."""
_SHARE_OF_THE_RUN = 0.1
"""In a longer run it is sought in this last share of it. Earlier frees are taken to be the program's normal work."""
_SHARE_IF_ONLY_FREEING = 0.25
"""Freeing millions of objects is slow. So it is sought in up to this share, if the program did nothing else by then."""
_STILL_BUSY = 0.3
"""Teardown keeps a core busy. With under this share of its usual CPU use, a program is idle while a cache expires."""
_TICKS_A_SECOND = 100
"""The unit of CPU time in /proc, which is the same on every Linux platform that is supported."""
_OLD = 0.3
"""A block is old after this share of the run.
Healthy lifetimes are taken to be shorter, so it is teardown that frees a block this old."""
_LEAST_BLOCKS = 8
"""This many old blocks must be freed to show a teardown. Fewer may be chance."""


def _cores_used(samples: Array, start: float, stop: float) -> float:
    """How many cores the process kept busy between these times, or 0 if the samples do not say."""
    samples = samples[np.isfinite(samples["cpu"]) & (samples["time"] >= start) & (samples["time"] <= stop)]
    return float(np.ptp(samples["cpu"]) / _TICKS_A_SECOND / np.ptp(samples["time"])) if len(samples) > 1 else 0.0


def _only_freeing_from(rows: Array, samples: Array, started: float, stop: float) -> float:
    """The time from which the process was still busy but allocated next to nothing, or `stop` if there is none."""
    start = max(stopped_allocating(rows["born"], started, stop), stop - _SHARE_IF_ONLY_FREEING * (stop - started))
    # However many threads did the work, the main one frees it alone.
    usual = min(_cores_used(samples, started, start), 1)
    return start if _cores_used(samples, start, stop) > _STILL_BUSY * usual else stop


def teardown_began(rows: Array, samples: Array, started: float, stop: float) -> float:
    """The time just before old blocks began to be freed in the last moments, or `stop` if they were not.
    `rows` and `samples` must be those of one process."""
    span = stop - started
    start = max(stop - max(_LEAST_SECONDS, _SHARE_OF_THE_RUN * span), started + span / 2)
    start = min(start, _only_freeing_from(rows, samples, started, stop))
    freed = rows[(rows["kind"] <= Kind.MMAP) & (rows["died"] > start) & (rows["died"] <= stop)]
    old = freed[freed["died"] - freed["born"] > _OLD * span]
    if len(old) < _LEAST_BLOCKS:
        return stop
    # A list frees its newest items first, so the first old one may go some time after the start.
    first, last = old["died"].min(), old["died"].max()
    return float(max(first - (last - first) / 2 - span / 1000, start))
