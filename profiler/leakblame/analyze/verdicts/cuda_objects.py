"""CUDA's streams, events and graphs that pile up. They are `undecided`, as threads and descriptors are."""

import numpy as np

from ...capture.format.image import Array
from ...capture.format.layout import Kind
from ..evidence import Handles
from ..finding import Finding
from ..stats.grouping import groups
from ..tables import blame
from ..tables.lifetimes import Lifetimes
from ..tables.progress import Axes
from ..tables.serving import Serving
from .watched import keeps_rising, rate_between

_LEAST_OBJECTS = {"streams": 200, "events": 256, "graphs": 64}
"""The least growth that is reported for each sort of object, in the order of the sorts' numbers.
PyTorch makes 128 streams at once."""
_MOST_SHOWN = 4


def _pile(lifetimes: Lifetimes, axes: Axes, rows: Array) -> Finding | None:
    """A finding if the objects keep piling up, or else None.
    `rows` are one process's objects of one sort that were still there at the end."""
    capture, index = lifetimes.capture, int(rows["process"][0])
    what, ready = list(_LEAST_OBJECTS)[rows["resident"][0]], lifetimes.serving.ready[index]
    end, later = _end_of(lifetimes.serving)[index], np.sort(rows[rows["born"] > ready], order="born")
    growth = float(later["scale"].sum())
    if growth < _LEAST_OBJECTS[what]:
        return None
    counts = np.cumsum(later["scale"])
    if not keeps_rising(np.append(later["born"], end), np.append(counts, growth)):
        return None
    rate, total = rate_between(axes, later["born"][0], end, growth), round(rows["scale"].sum())
    sites = lifetimes.blame.site_of[later["stack"]]
    stack = capture.stacks.path(int(np.bincount(later["stack"][sites == np.bincount(sites).argmax()]).argmax()))
    evidence = Handles(
        process=capture.processes[index],
        first=total - round(growth),
        last=total,
        per_request=rate.per_request.value if rate.per_request else None,
        per_second=rate.per_second or 0,
    )
    return Finding(
        verdict="undecided",
        reason=f"cuda-{what}",
        evidence=evidence,
        pids=(evidence.process.pid,),
        stack=tuple(blame.shown(stack)),
        site=blame.site_of(stack),
    )


def _end_of(serving: Serving) -> Array:
    return np.where(np.isfinite(serving.first), serving.last, serving.holding)


def find_cuda_objects(lifetimes: Lifetimes, axes: Axes) -> list[Finding]:
    rows, serving = lifetimes.capture.rows, lifetimes.serving
    rows = rows[(rows["kind"] == Kind.CUDA_OBJECT) & (rows["resident"] < len(_LEAST_OBJECTS))]
    end = _end_of(serving)[rows["process"]]
    rows = rows[(rows["born"] <= end) & (rows["died"] > end) & serving.lasting[rows["process"]]]
    piles = groups(rows["process"] * len(_LEAST_OBJECTS) + rows["resident"], np.arange(len(rows)))
    return [found for members in piles if (found := _pile(lifetimes, axes, rows[members]))][:_MOST_SHOWN]
