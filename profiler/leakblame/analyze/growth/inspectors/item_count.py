"""A few samples can all fall early by chance, and look like a cache that filled. A holder's count of items is exact."""

import numpy as np

from ...holders.matching import NONE
from ...stats.model import Reason
from .. import causes
from ..case import Case
from ..decide import Note
from ..judge import Judge

_FEW_ROWS = 32
_LEAST_PROGRESS = 1.5
"""Two heap walks are compared only if the later came this many times as far into the run."""
_IN_PROPORTION = 0.9, 1.2


def inspect(judge: Judge, case: Case) -> Note | None:
    if case.reason not in (Reason.WARM_UP, Reason.FILLED) or len(case.rows) >= _FEW_ROWS:
        return None
    if (number := causes.holder(judge, case)) == NONE or not judge.lifetimes.variance[case.rows].any():
        return None
    last = judge.holders.sightings[number][-1]
    first = next(one for one in judge.holders.sightings[number] if one.process == last.process)
    if not first.held_by.items or not last.held_by.items or last.held_by.max_items is not None:
        return None
    then, now = np.minimum(case.axis.place(np.full(2, last.process), np.array([first.time, last.time])), 1)
    if not then or now < _LEAST_PROGRESS * then:
        return None
    pace = (last.held_by.items / first.held_by.items) / (now / then)
    return Note.ITEMS_KEEP_PACE if _IN_PROPORTION[0] <= pace <= _IN_PROPORTION[1] else None
