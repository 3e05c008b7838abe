"""Which known cause a case has, and what follows from that."""

from collections import Counter

import numpy as np

from ...capture.format.image import Array
from .. import known_causes
from ..known_causes import KnownCause
from ..stats.grouping import joined
from ..stats.model import Reason
from . import by_holder
from .case import Case
from .judge import Judge

_MOST_STACKS = 50
"""Only this many of a case's heaviest stacks are matched against the known causes, which bounds the work."""


def cause_by_stacks(judge: Judge, rows: Array) -> KnownCause | None:
    """The known cause that matches over half of the bytes in the rows' heaviest stacks, or None."""
    lifetimes = judge.lifetimes
    stacks, inverse = np.unique(lifetimes.stack[rows], return_inverse=True)
    weights = np.bincount(inverse, lifetimes.weight[rows] + 1, len(stacks))
    votes: Counter[KnownCause | None] = Counter()
    for at in np.argsort(-weights)[:_MOST_STACKS].tolist():
        frames = lifetimes.capture.stacks.path(int(stacks[at]))
        votes[known_causes.by_stack(frames, lifetimes.size[rows[inverse == at]].max())] += round(weights[at])
    return next((cause for cause, weight in votes.items() if weight > votes.total() / 2), None)


def cause_of(judge: Judge, case: Case) -> KnownCause | None:
    rows = joined([judge.leaked(one) for one in case.with_others()])
    held_by = judge.holders.of_finding(judge.left_by(case) if case.verdict == "leak" else rows)
    if held_by.status == "held" and (cause := known_causes.by_holder(held_by)):
        return cause
    is_explained = held_by.items is not None or held_by.status in ("lost", "garbage")
    cause = cause_by_stacks(judge, rows)
    if cause and is_explained and not cause.is_for_any_holder:
        return None
    # This library's cache has a known path, and the blocks were found under another. So its limit does not apply.
    return None if cause and cause.has_a_limit and cause.holder and held_by.path else cause


def join(judge: Judge, cases: list[Case]) -> list[Case]:
    """Joins the cases that have the same known cause, where that counts as one cause. They must be of one family."""
    causes = [cause_of(judge, case) if case.verdict != "bounded" else None for case in cases]
    return by_holder.join_groups(judge, cases, [one if one and one.is_one_cause else None for one in causes])


def if_limited(judge: Judge, case: Case) -> Case:
    cause = cause_of(judge, case) if case.verdict != "bounded" else None
    return case.explained_as(Reason.LIMITED) if cause and cause.has_a_limit else case
