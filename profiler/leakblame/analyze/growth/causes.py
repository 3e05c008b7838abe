"""What keeps a case's blocks, as a key that is equal for cases with one cause."""

from collections import Counter
from collections.abc import Hashable

import numpy as np

from ...capture.format.image import Array
from .. import known_causes
from ..holders.matching import NONE
from ..known_causes import KnownCause
from ..stats.grouping import joined
from ..stats.model import Reason
from .case import Case
from .judge import Judge

_MOST_STACKS = 50
"""Only this many of a case's heaviest stacks are matched against the known causes, which bounds the work."""


def _by_stacks(judge: Judge, rows: Array) -> KnownCause | None:
    """The known cause that matches over half of the bytes in the rows' heaviest stacks, or None."""
    lifetimes = judge.lifetimes
    stacks, inverse = np.unique(lifetimes.stack[rows], return_inverse=True)
    weights = np.bincount(inverse, lifetimes.weight[rows] + 1, len(stacks))
    votes: Counter[KnownCause | None] = Counter()
    for at in np.argsort(-weights)[:_MOST_STACKS].tolist():
        frames = lifetimes.capture.stacks.path(int(stacks[at]))
        votes[known_causes.by_stack(frames, lifetimes.size[rows[inverse == at]].max())] += round(weights[at])
    return next((cause for cause, weight in votes.items() if weight > votes.total() / 2), None)


def known_cause(judge: Judge, case: Case) -> KnownCause | None:
    rows = joined([judge.leaked(one) for one in case.with_others()])
    held_by = judge.holders.of_finding(judge.left_by(case) if case.verdict == "leak" else rows)
    if held_by.status == "held" and (cause := known_causes.by_holder(held_by)):
        return cause
    is_explained = held_by.items is not None or held_by.status in ("lost", "garbage")
    cause = _by_stacks(judge, rows)
    if cause and is_explained and not cause.is_for_any_holder:
        return None
    # This library's cache has a known path, and the blocks were found under another. So its limit does not apply.
    return None if cause and cause.has_a_limit and cause.holder and held_by.path else cause


def is_a_holder(judge: Judge, number: int) -> bool:
    """Whether this holder has a path, and is not a weak container."""
    held_by = judge.holders.held_by(number)
    return held_by.status == "held" and not held_by.is_weak


def holder(judge: Judge, case: Case) -> int:
    """The number of the case's holder, or NONE. If the cases that joined it have others, it is that of its own rows."""
    number = judge.holder_of(case)
    if number == NONE and case.along:
        number = judge.holders.main_one(judge.leaked(case))
    return number if is_a_holder(judge, number) else NONE


def cause(judge: Judge, case: Case) -> Hashable:
    """The case's cause, or None if nothing is known beyond its line."""
    held_by, is_growing = judge.held_by(case), case.verdict != "bounded"
    if case.reason in (Reason.CONNECTIONS, Reason.STILL_CONNECTED):
        return "connections"
    if is_growing and (known := known_cause(judge, case)) and known.is_one_cause:
        return known
    if held_by.status == "garbage":
        return judge.holders.of_finding(judge.left_by(case)).cycle or None
    if is_growing and held_by.lost_type:
        return "lost", held_by.lost_type
    return None if (number := holder(judge, case)) == NONE else number
