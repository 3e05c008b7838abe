"""One line can feed several harmless things, such as garbage and a cache. None has most of its blocks, and together
they rise like a leak. So a leak needs a trend's worth of samples that none of them explains."""

import numpy as np

from ....capture.format.image import Array
from ...evidence import HeldBy
from ...stats.grouping import joined
from ...stats.trend import LEAST_INCREMENTS
from ..case import Case
from ..decide import Note
from ..judge import Judge
from . import attribute_cache, garbage, limits

_STRAY = 1 / 8
"""Harmless blocks with less than this share of the bytes did not make the trend."""


def _doubt(judge: Judge, held_by: HeldBy, rows: Array) -> Note | None:
    if (held_by.status == "garbage" and not held_by.is_collector_off) or held_by.reason in ("free-list", "shut-down"):
        return None if garbage.was_surely_kept(judge, rows) else Note.MAY_BE_GARBAGE
    if limits.has_room(held_by):
        return Note.STATES_A_LIMIT
    return Note.FITS_ATTRIBUTE_CACHE if held_by.reason == "unnamed" and attribute_cache.fits(judge, rows) else None


def inspect(judge: Judge, case: Case) -> Note | None:
    if case.verdict != "leak" or case.is_container:
        return None
    holders, weight = judge.holders, judge.lifetimes.weight
    rows, main = joined([judge.leaked(one) for one in case.with_others()]), judge.holder_of(case)
    parts = []
    for number in np.unique(holders.of_row[rows]).tolist():
        own, held_by = rows[holders.of_row[rows] == number], holders.held_by(number)
        # The other inspectors have had a closer look at the main holder, if it has a name or a state.
        if (number != main or held_by.reason == "unnamed") and (note := _doubt(judge, held_by, own)):
            parts.append((own, note))
    doubted = joined([own for own, _ in parts])
    if len(rows) - len(doubted) >= LEAST_INCREMENTS or weight[doubted].sum() <= _STRAY * weight[rows].sum():
        return None
    return max(parts, key=lambda part: weight[part[0]].sum())[1]
