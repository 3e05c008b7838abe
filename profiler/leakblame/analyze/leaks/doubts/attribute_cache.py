"""CPython's cache of type attributes keeps the names it is asked for, and from 3.10 tells them apart by address.

Code that makes a name afresh for each lookup, as PyObject_GetAttrString() does, fills it with copies.
"""

import numpy as np

from ....capture.format.image import Array
from ....capture.format.layout import Flag, Kind
from ...tables.lifetimes import Lifetimes

_ENTRIES = 4096
_SMALLEST_NAME, _LARGEST_NAME = 42, 149
"""The bytes of an ASCII str of one character from 3.12 on, and of one of 100, the most that is cached, before it."""


def could_hold(lifetimes: Lifetimes, survivors: Array) -> bool:
    size = lifetimes.size[survivors]
    like_names = (size >= _SMALLEST_NAME) & (size <= _LARGEST_NAME) & (lifetimes.kind[survivors] == Kind.PYTHON)
    if not len(survivors) or not like_names.all() or (lifetimes.flags[survivors] & Flag.RECYCLABLE).any():
        return False
    return bool(np.bincount(lifetimes.process[survivors], lifetimes.weight[survivors] / size).max() <= _ENTRIES)
