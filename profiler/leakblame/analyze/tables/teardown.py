"""When a program that exits by itself began to free what it had kept.

`main` returns, and `atexit` callbacks and destructors run, before the shim is told of an exit.
"""

from ...capture.format.image import Array
from ...capture.format.layout import Kind

_LEAST_SECONDS = 0.3
"""Teardown is sought in this many seconds before the exit, even in a short run."""
_SHARE_OF_THE_RUN = 0.1
"""In a longer run it is sought in this last share of it. Earlier frees are taken to be the program's normal work."""
_OLD = 0.3
"""A block is old after this share of the run.
Healthy lifetimes are taken to be shorter, so it is teardown that frees a block this old."""
_LEAST_BLOCKS = 8
"""This many old blocks must be freed to show a teardown. Fewer may be chance."""


def teardown_began(rows: Array, started: float, stop: float) -> float:
    """The time just before old blocks began to be freed in the last moments, or `stop` if they were not.
    `rows` must be those of one process."""
    span = stop - started
    start = max(stop - max(_LEAST_SECONDS, _SHARE_OF_THE_RUN * span), started + span / 2)
    freed = rows[(rows["kind"] <= Kind.MMAP) & (rows["died"] > start) & (rows["died"] <= stop)]
    old = freed[freed["died"] - freed["born"] > _OLD * span]
    if len(old) < _LEAST_BLOCKS:
        return stop
    # A list frees its newest items first, so the first old one may go some time after the start.
    first, last = old["died"].min(), old["died"].max()
    return float(max(first - (last - first) / 2 - span / 1000, start))
