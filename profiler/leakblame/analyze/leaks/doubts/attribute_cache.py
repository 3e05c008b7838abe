"""CPython's cache of type attributes keeps the names it is asked for, and from 3.10 tells them apart by address.

Code that makes a name afresh for each lookup, as PyObject_GetAttrString() does, fills it with copies.
"""

import numpy as np

from ....capture.format.image import Array
from ....capture.format.layout import Flag, Kind
from ...tables.lifetimes import Lifetimes

_ENTRIES = 4096
"""The number of entries in CPython's cache, and so the most names that it can keep in one process."""
_SMALLEST_NAME = 42
"""The size of an ASCII str of one character, from Python 3.12 on."""
_LARGEST_NAME = 149
"""The size before Python 3.12 of an ASCII str of 100 characters, which is the longest name that is cached."""


def could_hold(lifetimes: Lifetimes, survivors: Array) -> bool:
    size = lifetimes.size[survivors]
    like_names = (size >= _SMALLEST_NAME) & (size <= _LARGEST_NAME) & (lifetimes.kind[survivors] == Kind.PYTHON)
    if not len(survivors) or not like_names.all() or (lifetimes.flags[survivors] & Flag.RECYCLABLE).any():
        return False
    return bool(np.bincount(lifetimes.process[survivors], lifetimes.weight[survivors] / size).max() <= _ENTRIES)
