"""Leaks that show only in a part of the run: those that began lately, and those that a full GPU has stopped."""

from collections.abc import Iterator

import numpy as np

from ...capture.format.image import Array
from ..stats.grouping import joined
from ..stats.survival import SLIVER
from ..stats.trend import LEAST_INCREMENTS
from ..tables.lifetimes import ON_THE_GPU
from .case import Case
from .cases import find_cases
from .judge import Judge

_SHORTER_BY = 4
"""Each end of the run that is judged is this many times shorter than the one before."""
_SHORTEST = 600
"""The length in seconds of the shortest end of a run that is judged on its own."""
_TOO_YOUNG = 1 / 64
"""A block is too young to count until it has lived for this share of the part that is judged."""
_LEAST_OLD_SURVIVORS = LEAST_INCREMENTS
"""A line with fewer old survivors cannot show a trend, so judging it again would only cost time."""


def _starts(judge: Judge) -> Iterator[float]:
    end = judge.lifetimes.serving.tree_stop
    length = end - judge.axes.since
    while length > 2 * _SHORTEST:
        length = max(length / _SHORTER_BY, _SHORTEST)
        yield end - length


def _worth_judging(judge: Judge, rows: Array, start: float) -> Array:
    """The rows born since `start`, on lines where many blocks have outlived the line's longest known lifetime."""
    lifetimes, end = judge.lifetimes, judge.lifetimes.serving.tree_stop
    rows = rows[lifetimes.born[rows] >= start]
    survivors = judge.survivors(rows)
    least_age = np.maximum(lifetimes.longest_life[lifetimes.site[survivors]], _TOO_YOUNG * (end - start))
    old = survivors[end - lifetimes.born[survivors] > least_age]
    counts = np.bincount(lifetimes.site[old], minlength=len(lifetimes.blame.sites))
    return np.asarray(rows[counts[lifetimes.site[rows]] >= _LEAST_OLD_SURVIVORS])


def _rows_of(cases: list[Case]) -> Array:
    return joined([case.all_rows for case in cases])


def _is_replaced(judge: Judge, case: Case, rows: Array) -> bool:
    return judge.level(np.intersect1d(case.rows, rows)) > judge.level(case.rows) / 2 or case.verdict == "undecided"


def _with(judge: Judge, cases: list[Case], leaks: list[Case]) -> list[Case]:
    leaking = _rows_of(leaks)
    others = [case for case in cases if not (np.isin(case.rows, leaking).any() and _is_replaced(judge, case, leaking))]
    return others + leaks


def with_recent_leaks(judge: Judge, rows: Array, cases: list[Case]) -> list[Case]:
    """Adds to `cases` the leaks that show when ever shorter ends of a long run are judged alone. A leak counts only if
    it began within that end, as an earlier one is better judged over a longer part."""
    for start in _starts(judge):
        settled = _rows_of([case for case in cases if case.verdict == "leak" or case.grew_like_a_leak])
        suspects = _worth_judging(judge, np.setdiff1d(rows, settled), start)
        found = find_cases(judge.within(start), suspects) if len(suspects) else []
        leaks = [case for case in found if case.verdict == "leak" and case.reading.since > SLIVER]
        cases = _with(judge, cases, leaks)
    return cases


def with_leaks_that_filled_a_gpu(judge: Judge, rows: Array, cases: list[Case], full_at: float) -> list[Case]:
    """Adds to `cases` the GPU leaks that show in the run up to `full_at`.
    From then on such a leak cannot grow, and looks like a cache that has filled."""
    lifetimes = judge.lifetimes
    rows = rows[np.isin(lifetimes.kind[rows], ON_THE_GPU) & (lifetimes.born[rows] < full_at)]
    rows = np.setdiff1d(rows, _rows_of([case for case in cases if case.verdict == "leak"]))
    found = find_cases(judge.within(0, full_at), rows) if len(rows) else []
    return _with(judge, cases, [case for case in found if case.verdict == "leak"])
