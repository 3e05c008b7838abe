"""Growth outside requests that may be start-up still."""

import numpy as np

from ....capture.format.image import Array
from ...stats.tally import EPOCHS
from ..case import Case
from ..judge import Judge, distance_from_even

_START_UP_SECONDS = 10
_JVM_WARM_UP = 64 << 20
"""A JVM's compilers, monitors and classes grow for many minutes, by up to about this many bytes."""
_UNEVEN = 0.25
"""Births are uneven if Kolmogorov's statistic, their distance from an even spread, is over this."""
_LATEST_ONSET = 0.6
"""Growth that starts after this share of a short run may be the next phase of start-up."""


def may_be_warming(judge: Judge, case: Case, suspects: Array) -> bool:
    lifetimes, axes = judge.lifetimes, judge.axes
    if case.axis.labels or lifetimes.family[suspects[0]] != 0:
        return False
    site = lifetimes.blame.sites[int(np.bincount(lifetimes.site[suspects], lifetimes.weight[suspects]).argmax())]
    if site and site.module.endswith("/libjvm.so"):
        return judge.level(case.rows) < _JVM_WARM_UP
    # With no request to show that start-up is over, a short run must grow like clockwork.
    is_short = not axes.traffic_counts and axes.clock.length(lifetimes.process[suspects]) < _START_UP_SECONDS
    if not is_short or case.axis is axes.cycles or (lifetimes.stream[suspects] >= 0).any():
        return False
    born = judge.births(suspects, case.axis)
    late = born > max(case.reading.first / EPOCHS, 0.25)
    start, end = born[late].min(initial=1), case.reading.young / EPOCHS
    if start > _LATEST_ONSET or start >= end:
        return True
    return distance_from_even((born[late] - start) / (end - start), lifetimes.weight[suspects][late]) > _UNEVEN
