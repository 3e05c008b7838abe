"""Thins rows: it keeps fewer, and raises the weight of each, so that every sum stays unbiased.

Rows are grouped by stack, by length of life and by age, the last two in powers of four. A group's share of the rows
rises only slowly with its bytes, so small lines, rare lifetimes and the recent past keep their detail. Within a group,
rows are picked at even intervals in order of birth, which keeps its bytes in any span of time right to within one row.
"""

from collections.abc import Callable

import numpy as np

from ..format.image import ROW, Array, blocks, joined
from ..format.layout import Flag, Kind

_SURVIVORS_SHARE = 2 / 3
"""Live blocks may take this share of the kept rows, which leaves half as many for freed ones. Live blocks get more
because they give a leak's size and onset, while freed ones only tell how long blocks live."""
_SURVIVORS_POWER, _DEAD_POWER = 0.5, 0.25
"""A group's share of the rows is in proportion to its bytes raised to this power. It is higher for live blocks, where
the size of a large group must be measured well."""
_IN_THE_LEDGER = Kind.MMAP, Kind.PINNED, Kind.DEVICE, Kind.ARENA, Kind.ALLOCATOR, Kind.JVM
"""The ledger counts live blocks of these kinds one by one, so they are not thinned unless there are very many."""


def _band(nanoseconds: Array) -> Array:
    return np.asarray(np.frexp(np.maximum(nanoseconds, 1))[1] // 2)


def _group(rows: Array, now: int, survive: bool) -> Array:
    born, died = rows["born"].astype(float), rows["died"].astype(float)
    group = rows["stack"].astype(np.int64) << 24 | rows["kind"].astype(np.int64) << 16
    group |= (rows["flags"] & Flag.FAILED != 0).astype(np.int64) << 23
    return np.asarray(group | (_band(now - born) if survive else _band(died - born) << 8 | _band(now - died)))


def _chances(worth: Array, most: float) -> Array:
    """The probability of keeping each row. They are in proportion to `worth`, capped at 1, and add up to `most`."""
    ordered = np.sort(worth)
    certain = np.arange(len(worth))[::-1]
    factors = (most - certain) / np.cumsum(ordered)
    return np.asarray(np.minimum(worth * factors[np.flatnonzero(factors * ordered <= 1)[-1]], 1))


def _thin(rows: Array, places: Array, most: int, now: int, survive: bool) -> Array:
    """Thins the rows at the indices `places` to about `most`. `survive` says whether they are live blocks."""
    if len(places) <= most:
        return rows.take(places)
    group, born, weight = np.empty(len(places), np.int64), np.empty(len(places), np.uint64), np.empty(len(places))
    for block in blocks(len(places)):
        part = rows.take(places[block])
        group[block], born[block] = _group(part, now, survive), part["born"]
        weight[block] = part["size"] * part["scale"].astype(float)
    order = np.lexsort((born, group))
    weight = np.nan_to_num(weight[order], copy=False).clip(1, 1e30)
    numbers = np.cumsum(np.diff(group[order], prepend=group[order[0]]) != 0)
    totals = np.bincount(numbers, weight) ** ((_SURVIVORS_POWER if survive else _DEAD_POWER) - 1)
    chances = _chances(weight * totals[numbers], most)
    start = np.random.default_rng([len(places), int(born.max())]).random()
    is_kept = np.diff(np.floor(start + np.cumsum(np.where(chances < 1, chances, 0))), prepend=0) + (chances >= 1) > 0
    kept: Array = rows.take(places[order[is_kept]])
    kept["scale"] /= chances[is_kept]
    return kept


def thin(rows: Array, most: int, now: int, serving_until: int = 0) -> Array:
    """Thins `rows` to about `most`. Blocks that were freed after `serving_until` count as live, since it was only the
    shutdown that freed them."""
    survives = (rows["died"] == 0) | ((rows["born"] < serving_until) & (rows["died"] >= serving_until))
    is_spared = survives & np.isin(rows["kind"], _IN_THE_LEDGER)
    is_spared &= is_spared.sum() <= most / 3
    living, dead = np.flatnonzero(survives & ~is_spared), np.flatnonzero(~survives)
    most -= int(is_spared.sum())
    survivors = _thin(rows, living, max(most - len(dead), round(most * _SURVIVORS_SHARE), 1), now, survive=True)
    freed = _thin(rows, dead, max(most - len(survivors), 1), now, survive=False)
    return joined([rows[is_spared], survivors, freed], ROW)


class Thinner:
    """Collects any number of rows, thinning as it goes, so that it never holds many more than `most`."""

    def __init__(self, most: float, now: int, serving_until: int, batch: int = 100_000) -> None:
        self.most, self.has_thinned = most, False
        self._now, self._serving_until, self._batch = now, serving_until, batch
        self._parts: list[Array] = []
        self._count = 0

    def _thin(self) -> None:
        rows, self._parts = joined(self._parts, ROW), []
        self._parts = [thin(rows, int(self.most), self._now, self._serving_until)]
        self._count, self.has_thinned = len(self._parts[0]), True

    def add(self, rows: Array) -> None:
        self._parts.append(rows)
        self._count += len(rows)
        if self._count > self.most + self._batch:
            self._thin()

    def keep_only(self, is_wanted: Callable[[Array], Array]) -> None:
        for at, rows in enumerate(self._parts):
            if not (wanted := is_wanted(rows)).all():
                self._parts[at] = rows[wanted]

    def rows(self) -> Array:
        if self._count > self.most:
            self._thin()
        return joined(self._parts, ROW)
