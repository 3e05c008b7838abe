"""Splitting an array by key."""

from collections.abc import Iterator

import numpy as np

from ...capture.format.image import Array

GOLDEN = (5**0.5 - 1) / 2
"""The fractional parts of this number's multiples spread evenly over 0 to 1, so they serve as repeatable draws."""


def groups(keys: Array, members: Array) -> Iterator[Array]:
    """Splits `members` into one array for each distinct key. `keys` has one key for each member."""
    if len(members) and (keys == keys[0]).all():
        yield members
    elif len(members):
        order = np.argsort(keys, kind="stable")
        yield from np.split(members[order], np.flatnonzero(np.diff(keys[order])) + 1)


def distinct(small_numbers: Array) -> list[int]:
    """The distinct values, in order. The input must not be negative, as it is counted with np.bincount, which is faster
    than np.unique over millions of values."""
    return list(np.flatnonzero(np.bincount(small_numbers)).tolist())


def joined(parts: list[Array]) -> Array:
    return np.concatenate(parts) if parts else np.zeros(0, int)
