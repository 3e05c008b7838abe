"""A list, dict or vector that only grows: one block, replaced by a larger one each time that it fills.

The request that triggers a resize is charged the whole new block, so none is named.
"""

from collections.abc import Iterator

import numpy as np

from ....capture.format.image import Array
from ....capture.format.layout import Kind
from ...stats.grouping import groups
from ...stats.intervals import Estimate
from ...stats.model import Reading, Reason
from ...stats.tally import EPOCHS
from ...tables.lifetimes import Lifetimes
from ..case import Case
from ..judge import Judge
from .along import is_too_short
from .axes import ended_idle, unless_idle

_SMALLEST = 4096
"""The fewest bytes in a container's last table, for it to be judged as a container."""
_LEAST_RESIZES = 3
"""The fewest tables in a chain. Three give an earlier and a later rate to compare."""
_AFTER_WARM_UP = 0.18
"""The share of the run that is left out as warm-up. A table that doubles has three resizes after this."""
_LEAST_FACTOR = 1.06
"""The least factor that a resize is taken to grow by. A list's own factor is 1.125."""
_OVERDUE = 1.5
"""A container has stopped growing once the wait for its next resize is this many times the expected one, on a
logarithmic scale."""
_FULL_BY = 0.8
"""A container that stopped before this share of the run has filled. One that stopped later has only paused."""
_STILL_GROWING_AT = 0.75
"""A leaking container must have a resize after this share of the run, to show that it is still growing."""
_BEGUN_BY = 0.6
"""It must also have a resize by this share of the run, to show that it has grown for long enough."""
_DUE_BY = 0.97
"""A resize is missed only if it was overdue by this share of the run, which leaves a margin at the very end."""
_LEAST_GROWTH = 1.5
"""A leaking container must have grown by this factor since warm-up. Less may be the last resizes of a full one."""
_SMALL_OBJECT = 512
"""Blocks up to this size, which is the limit of CPython's small objects, are not considered as tables."""
_STEADY = 0.7
"""A container's growth is steady if its later rate is at least this share of its earlier."""


def find_containers(lifetimes: Lifetimes, members: Array) -> Iterator[Array]:
    """Yields the rows of each container among `members`, oldest first. Only its last row is alive."""
    members = members[(lifetimes.kind[members] <= Kind.MMAP) & (lifetimes.size[members] > _SMALL_OBJECT)]
    key = lifetimes.process[members].astype(np.int64) << 32 | lifetimes.site[members]
    wanted = np.isin(key, key[lifetimes.survives[members] & (lifetimes.size[members] >= _SMALLEST)])
    wanted &= np.isin(key, key[~lifetimes.survives[members]])
    members = members[wanted]
    # Group by the innermost frames too, which separates a list's table from items that are made on the same line.
    for site in groups(key[wanted], members):
        stacks, inverse = np.unique(lifetimes.stack[site], return_inverse=True)
        numbers: dict[object, int] = {}
        innermost = np.array([numbers.setdefault(_tail(lifetimes, stack), len(numbers)) for stack in stacks.tolist()])
        for rows in groups(innermost[inverse], site):
            rows = rows[np.argsort(lifetimes.born[rows])]
            if len(rows) >= _LEAST_RESIZES and lifetimes.survives[rows].sum() == 1 and lifetimes.survives[rows[-1]]:
                one_at_a_time = (lifetimes.died[rows[:-2]] <= lifetimes.born[rows[2:]]).all()
                if one_at_a_time and (np.diff(lifetimes.size[rows]) > 0).all():
                    yield rows


def _tail(lifetimes: Lifetimes, stack: int) -> object:
    stacks = lifetimes.capture.stacks
    return stacks.frames[stack], stacks.frames[stacks.parents[stack]]


def _read(places: Array, sizes: Array) -> Reading:
    """Judges a container from the size of each of its tables, and the place in the run where each was born.
    If it leaks, its size is in proportion to how far the run has come, and the next resize is not overdue."""
    first = min(int(np.searchsorted(places, _AFTER_WARM_UP)), len(places) - 2)
    places, sizes = np.maximum(places[first:], 1e-9), sizes[first:]
    factor = float((sizes[1:] / sizes[:-1]).min())
    if places[-1] * max(factor, _LEAST_FACTOR) ** _OVERDUE < _DUE_BY:
        return Reading(Reason.FILLED if places[-1] < _FULL_BY else Reason.PAUSED, since=int(places[-1] * EPOCHS))
    # A table has spare room: a whole resize's worth when it is new, and half of that on average. Allow for the average.
    growth = Estimate(float((sizes[-1] - sizes[0]) / max(places[-1] - places[0], 0.05) / factor**0.5))
    if len(places) < _LEAST_RESIZES or places[-1] < _STILL_GROWING_AT or places[0] > _BEGUN_BY:
        return Reading(Reason.THIN, growth=growth)
    middle = len(places) // 2
    early = (sizes[middle] - sizes[0]) / max(places[middle] - places[0], 1e-9)
    late = (sizes[-1] - sizes[middle]) / max(places[-1] - places[middle], 1e-9)
    is_steady = late >= _STEADY * early and sizes[-1] >= _LEAST_GROWTH * sizes[0]
    return Reading(Reason.AMORTIZED if is_steady else Reason.CONCAVE, growth=growth)


def measure_container(judge: Judge, rows: Array) -> Case:
    lifetimes, labels = judge.lifetimes, judge.lifetimes.label[rows]
    if (labels >= 0).mean() > 0.5:
        axes = [judge.axes.of_requests(tuple(np.unique(labels[labels >= 0]).tolist()))]
    else:
        axes = [judge.axes.clock, judge.axes.work if ended_idle(judge, rows) else judge.axes.traffic]
    cases: list[Case] = []
    for axis in axes:
        reading = Reading(Reason.YOUNG)
        if not is_too_short(judge, axis, lifetimes.process[rows]):
            reading = _read(np.minimum(judge.births(rows, axis), 1), lifetimes.size[rows])
        case = Case(rows, axis, reading, is_container=True)
        cases.append(unless_idle(judge, case, cases[0]) if axis is judge.axes.work else case)
    return next((case for case in cases if case.verdict == "leak" or case.reason == Reason.IDLE), cases[0])
