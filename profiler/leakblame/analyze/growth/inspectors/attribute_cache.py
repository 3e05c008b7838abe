"""CPython's cache of type attributes keeps the names it is asked for, and from 3.10 tells them apart by address.

Code that makes a name afresh for each lookup, as PyObject_GetAttrString() does, fills it with copies.
"""

import numpy as np

from ....capture.format.image import Array
from ....capture.format.layout import Flag, Kind
from ..case import Case
from ..decide import Note
from ..judge import Judge

_ENTRIES = 4096
"""The number of entries in CPython's cache, and so the most names that it can keep in one process."""
_SMALLEST_NAME = 42
"""The size of an ASCII str of one character, from Python 3.12 on."""
_LARGEST_NAME = 149
"""The size before Python 3.12 of an ASCII str of 100 characters, which is the longest name that is cached."""


def fits(judge: Judge, rows: Array) -> bool:
    lifetimes = judge.lifetimes
    size = lifetimes.size[rows]
    like_names = (size >= _SMALLEST_NAME) & (size <= _LARGEST_NAME) & (lifetimes.kind[rows] == Kind.PYTHON)
    if not len(rows) or not like_names.all() or (lifetimes.flags[rows] & Flag.RECYCLABLE).any():
        return False
    return bool(np.bincount(lifetimes.process[rows], lifetimes.weight[rows] / size).max() <= _ENTRIES)


def inspect(judge: Judge, case: Case) -> Note | None:
    if case.verdict != "leak" or judge.held_by(case).status != "unknown":
        return None
    return Note.FITS_ATTRIBUTE_CACHE if fits(judge, judge.survivors(case.all_rows)) else None
