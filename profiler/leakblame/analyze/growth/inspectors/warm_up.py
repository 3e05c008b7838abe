"""Growth outside requests that may still be part of start-up."""

import numpy as np

from ....capture.format.image import Array
from ...stats.tally import EPOCHS
from ..case import Case
from ..decide import Note
from ..judge import Judge
from ..measure.axes import distance_from_even

_START_UP_SECONDS = 10
"""A run with no requests that is shorter than this may be all start-up, so only very even growth is a leak."""
_JVM_WARM_UP = 64 << 20
"""A JVM's compilers, monitors and classes grow for many minutes, by up to about this many bytes."""
_UNEVEN = 0.25
"""Births are uneven if Kolmogorov's statistic, their distance from an even spread, is over this."""
_LATEST_ONSET = 0.6
"""Growth that starts after this share of a short run may be the next phase of start-up."""
_EARLY_SHARE = 0.25
"""This first share of a short run is left out of the test for evenness, as start-up makes it uneven in any case."""


def _may_be_warming(judge: Judge, case: Case, suspects: Array) -> bool:
    lifetimes, axes = judge.lifetimes, judge.axes
    if case.axis.labels or lifetimes.family[suspects[0]] != 0:
        return False
    site = lifetimes.blame.sites[int(np.bincount(lifetimes.site[suspects], lifetimes.weight[suspects]).argmax())]
    if site and site.module.endswith("/libjvm.so"):
        return judge.level(case.rows) < _JVM_WARM_UP
    is_short = not axes.traffic_counts and axes.clock.length(lifetimes.process[suspects]) < _START_UP_SECONDS
    if not is_short or case.axis is axes.cycles or (lifetimes.stream[suspects] >= 0).any():
        return False
    born = judge.births(suspects, case.axis)
    late = born > max(case.reading.first / EPOCHS, _EARLY_SHARE)
    start, end = born[late].min(initial=1), case.reading.young / EPOCHS
    if start > _LATEST_ONSET or start >= end:
        return True
    return distance_from_even((born[late] - start) / (end - start), lifetimes.weight[suspects][late]) > _UNEVEN


def inspect(judge: Judge, case: Case) -> Note | None:
    """A container's few resizes are uneven in any case."""
    if case.verdict != "leak" or case.is_container or not len(suspects := judge.leaked(case)):
        return None
    return Note.MAY_BE_WARMING if _may_be_warming(judge, case, suspects) else None
