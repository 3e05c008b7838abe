"""Judges each line, and then pools the thin lines: those with too few samples to judge alone."""

from collections import defaultdict
from dataclasses import replace

import numpy as np

from ...capture.format.image import Array
from ..stats.grouping import groups, joined
from ..stats.model import Reason
from . import by_holder
from .case import Case
from .doubts import with_doubts
from .judge import Judge
from .labels import by_label

DEEPEST_CALLER = 40
"""Lines are pooled or joined under at most this many outermost callers, which bounds the work on deep stacks."""
_LEAST_CHURN = 1 << 20
"""A line that has freed everything is of interest only if it once held much."""
_ROWS_TO_JUDGE = 16
"""With fewer sampled rows, a leak often shows no trend. Such lines are pooled until they have this many."""
_GAINED_LATELY = 0.25
"""A bounded line is pooled if over this share of its bytes came late. Its growth is negligible alone, but has not
stopped."""


def judge_rows(judge: Judge, rows: Array) -> list[Case]:
    lines = by_label(judge, with_doubts(judge, judge.assess(rows)))
    return [part for line in lines for part in by_holder.split(judge, line)]


def by_line(judge: Judge, rows: Array) -> list[Case]:
    lifetimes = judge.lifetimes
    sites, weight = lifetimes.site[rows], lifetimes.weight[rows]
    is_wanted = (np.bincount(sites, weight * lifetimes.survives[rows]) > 0) | (
        np.bincount(sites, weight) >= _LEAST_CHURN
    )
    rows = rows[is_wanted[sites]]
    return [case for line in groups(lifetimes.site[rows], rows) for case in judge_rows(judge, line)]


def callers_of(judge: Judge, case: Case) -> list[int]:
    """The case's heaviest chain of callers, outermost first."""
    lifetimes, rows = judge.lifetimes, judge.survivors(case.rows)
    rows = rows if len(rows) else case.rows
    chains = lifetimes.blame.chain_of[lifetimes.stack[rows]]
    return lifetimes.blame.chains.lineage(int(np.bincount(chains, lifetimes.weight[rows]).argmax()))


def _is_thin(judge: Judge, case: Case) -> bool:
    """Whether the case is not a leak alone, but may be part of one when pooled with others.

    A line with few samples is pooled even if they all came early. Pooling only the lines whose samples happened to come
    late would make chance look like growth.
    """
    has_few = len(case.rows) < _ROWS_TO_JUDGE and bool(judge.lifetimes.variance[case.rows].any())
    is_small = case.reading.lately > _GAINED_LATELY * judge.level(case.rows)
    return case.verdict != "leak" and (case.reason == Reason.THIN or has_few or is_small)


def by_caller(judge: Judge, cases: list[Case]) -> list[Case]:
    """Pools thin cases under their holder, then under ever shorter chains of callers, and at last under their label."""
    thin = [case for case in cases if _is_thin(judge, case)]
    cases = [case for case in cases if case not in thin] + by_holder.pool(judge, thin)
    loose = {case: callers_of(judge, case) for case in cases if _is_thin(judge, case)}
    pooled, taken, tried = [], set(), set()
    for depth in range(min(max(map(len, loose.values()), default=0), DEEPEST_CALLER), -1, -1):
        under = defaultdict(list)
        for case, chain in loose.items():
            if len(chain) >= depth and case not in taken:
                under[chain[depth - 1] if depth else 0, case.axis.labels].append(case)
        for (caller, _), members in under.items():
            rows = joined([case.rows for case in members])
            if len(members) > 1 and len(rows) >= _ROWS_TO_JUDGE and tuple(members) not in tried:
                tried.add(tuple(members))
                case = with_doubts(judge, judge.assess(rows))
                if case.verdict == "leak":
                    pooled.append(replace(case, stack_ends_at=caller))
                    taken.update(members)
    return pooled + [case for case in cases if case not in taken]
