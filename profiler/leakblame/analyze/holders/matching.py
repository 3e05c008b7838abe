"""Matches the blocks that a heap walk found with their rows, and the rows that it did not search with similar ones."""

import numpy as np

from ...capture.format.image import Array
from ...capture.format.layout import Kind
from ...capture.heap_walks import HeapWalk
from ..stats.grouping import GOLDEN, groups
from ..tables.lifetimes import Lifetimes

NONE = -1
_MOST_LOAD = 8
"""A donor that is nearest to over this many times the usual number of rows stands alone in a time that was not
searched, as a block in use during a walk does. It does not speak for them all."""


def _matches(keys: Array, wanted: Array) -> tuple[Array, Array]:
    """The places in `wanted` that have a match, and the places of those matches in `keys`."""
    if not len(keys):
        return np.zeros(0, int), np.zeros(0, int)
    order = np.argsort(keys)
    at = order[np.minimum(np.searchsorted(keys[order], wanted), len(keys) - 1)]
    found = np.flatnonzero(keys[at] == wanted)
    return found, at[found]


def pick_donors(keys: Array, donors: Array, wanted: Array) -> Array:
    """For each key in `wanted`, one of the `donors` that has that key in `keys`, or NONE. Picks are spread evenly over
    the matching donors, so that each holder keeps its share, and gets it at an even pace."""
    order = np.lexsort((donors, keys))
    first, last = np.searchsorted(keys[order], wanted), np.searchsorted(keys[order], wanted, "right")
    turn = first + (np.arange(1, len(wanted) + 1) * GOLDEN % 1 * (last - first)).astype(int)
    return np.asarray(np.where(last > first, np.append(donors[order], NONE)[turn], NONE))


def pick_nearest_donors(keys: Array, times: Array, donors: Array, wanted: Array, wanted_times: Array) -> Array:
    """The same as `pick_donors`, but each pick is the donor nearest in time. One stack may fill a cache early and a
    leak late, or a queue that has only young blocks."""
    found, order = np.full(len(wanted), NONE), np.lexsort((times, keys))
    keys, times, donors = keys[order], times[order], donors[order]
    for members in groups(wanted, np.arange(len(wanted))):
        own = slice(np.searchsorted(keys, wanted[members[0]]), np.searchsorted(keys, wanted[members[0]], "right"))
        if own.start < own.stop:
            midpoints = (times[own][1:] + times[own][:-1]) / 2
            nearest = np.searchsorted(midpoints, wanted_times[members])
            is_typical = np.bincount(nearest)[nearest] <= _MOST_LOAD * (1 + len(members) / (own.stop - own.start))
            found[members[is_typical]] = donors[own][nearest[is_typical]]
    rest = found == NONE
    found[rest] = pick_donors(keys, donors, wanted[rest])
    return found


def _spread(rows: Array, entries: Array) -> tuple[Array, Array]:
    """Pairs as many rows and entries as there are of the fewer, each in its order and evenly spaced."""
    count = min(len(rows), len(entries))
    return rows[np.arange(count) * len(rows) // max(count, 1)], entries[
        np.arange(count) * len(entries) // max(count, 1)
    ]


class Matcher:
    def __init__(self, lifetimes: Lifetimes) -> None:
        self._lifetimes = lifetimes
        self._inodes = np.array([segment.inode for segment in lifetimes.capture.segments], np.uint64)

    def rows_in(self, walk: HeapWalk, own: Array) -> tuple[Array, Array]:
        """The rows among `own` that the heap walk found, and the index of each in `walk.held`.

        Rows of requests in flight are left out, as they may not have been stored in their final holder yet. The rows of
        a Triton region are only rises in its use, so the objects that use the region stand for them.
        """
        lifetimes, capture, held = self._lifetimes, self._lifetimes.capture, walk.held
        rows = own[(lifetimes.died[own] > walk.time) & (lifetimes.when[own] <= walk.time)]
        first = np.flatnonzero(held["round"] == 0)

        def by_kind(some: Array, kinds: Array) -> tuple[Array, Array, Array]:
            return (
                some[~np.isin(kinds, (Kind.SHM, Kind.SHM_POOL))],
                some[kinds == Kind.SHM],
                some[kinds == Kind.SHM_POOL],
            )

        blocks, segments, rises = by_kind(rows, lifetimes.kind[rows])
        by_birth, by_inode, users = by_kind(first, held["kind"][first])
        births = (held["key"][by_birth].astype(np.int64) - capture.manifest.started) / 1e9
        found, at = _matches(births, lifetimes.born[blocks])
        inodes = self._inodes[capture.rows["address"][lifetimes.index[segments]]]
        shared, shared_at = _matches(held["key"][by_inode], inodes)
        rises, users = _spread(rises, users[np.argsort(held["key"][users])])
        return (
            np.concatenate([blocks[found], segments[shared], rises]),
            np.concatenate([by_birth[at], by_inode[shared_at], users]),
        )
