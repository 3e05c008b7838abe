"""A cache that declares a limit is bounded, even if it grows as steadily as a leak until it is full."""

import numpy as np

from ....capture.format.image import Array
from ....capture.format.layout import Kind
from ...evidence import HeldBy
from ...holders.table import Sighting
from ...stats.grouping import joined
from ...stats.model import Reason
from .. import causes
from ..case import Case
from ..decide import Note
from ..judge import Judge

_NEARLY_ALL = 0.85
"""The least share of a case's bytes that the cache must hold.
What has another holder may be a leak beside the cache."""
_BYTES_RISE = 1.25
"""Two heap walks are compared only if the cache's bytes rose by this factor between them."""
_RISE = 1.05
"""The number of items must then have risen by this factor. Otherwise it is the items themselves that grow."""
_LEAST_SAMPLES = 32
"""With fewer in the process that was walked, items may seem to grow by chance. So may a cache that is only just full,
as one that reuses its nodes frees none of them."""


def _is_filling(judge: Judge, rows: Array, seen: list[Sighting]) -> bool:
    """Whether the cache grows by gaining items, which its limit will stop, and not by its items getting larger."""
    last = seen[-1].held_by
    if any(one.held_by.has_growing_items for one in seen) or not last.items or not last.max_items:
        return False
    lifetimes = judge.lifetimes
    rows = rows[lifetimes.process[rows] == seen[-1].process]

    def held_at(sighting: Sighting) -> float:
        return float(lifetimes.weight[rows[lifetimes.born[rows] <= sighting.time]].sum())

    # By bytes and not by time: traffic may have paused between two walks.
    earlier = [one for one in seen[:-1] if one.process == seen[-1].process]
    before = [one for one in earlier if _BYTES_RISE * held_at(one) < held_at(seen[-1])]
    if not before:
        return last.items < last.max_items
    return last.items > _RISE * (before[-1].held_by.items or 0)


def _is_too_thin(judge: Judge, rows: Array, seen: list[Sighting]) -> bool:
    """Whether nothing but a few samples says that the cache's items grow."""
    lifetimes = judge.lifetimes
    rows = rows[lifetimes.process[rows] == seen[-1].process]
    is_precise = lifetimes.weight[rows].sum() ** 2 > _LEAST_SAMPLES * lifetimes.variance[rows].sum()
    return not is_precise and not any(one.held_by.has_growing_items for one in seen)


def _by_its_declared_limit(judge: Judge, case: Case) -> Note | None:
    """Shared memory has none: a segment that is dropped from a cache may yet stay linked."""
    number = judge.holder_of(case)
    rows, seen = joined([judge.leaked(one) for one in case.with_others()]), judge.holders.sightings[number]
    share = judge.holders.shares(rows)[number]
    if share < _NEARLY_ALL or seen[-1].held_by.has_shared_items or (judge.lifetimes.kind[rows] == Kind.SHM).any():
        return None
    # One block that grows is the cache's own table, or else one of its items.
    if case.is_container or case.reason == Reason.AMORTIZED:
        return None if judge.holders.of_finding(rows, number).insides else Note.HAS_A_LIMIT
    if _is_filling(judge, rows, seen):
        return Note.HAS_A_LIMIT
    return Note.MAY_BE_FULL if _is_too_thin(judge, rows, seen) else None


def has_room(held_by: HeldBy) -> bool:
    """Whether the holder is under a limit, of either sort, that would end its growth."""
    limit = held_by.max_items or held_by.stated_limit or 0
    return 0 < (held_by.items or 0) < limit and not held_by.has_growing_items and not held_by.has_shared_items


def inspect(judge: Judge, case: Case) -> Note | None:
    if case.verdict == "bounded":
        return None
    if (known := causes.known_cause(judge, case)) and known.has_a_limit:
        return Note.HAS_A_LIMIT
    held_by = judge.held_by(case)
    if held_by.stated_limit:
        seen = judge.holders.newest_sightings(judge.holder_of(case))
        return Note.STATES_A_LIMIT if all(has_room(one.held_by) for one in seen) else None
    return None if held_by.max_items is None else _by_its_declared_limit(judge, case)


def beside_the_cache(judge: Judge, case: Case) -> float:
    """The bytes of a limited case that have another holder, and may be a leak."""
    rows = joined([judge.leaked(one) for one in case.with_others()])
    return (1 - judge.holders.shares(rows).get(judge.holder_of(case), 1)) * judge.level(case.all_rows)


def full_bytes(judge: Judge, case: Case) -> float | None:
    """What the case's cache will hold in all of its processes once it is full; None if it declares no limit.
    Items are taken to stay the size that they were at the last walk."""
    lifetimes, number = judge.lifetimes, judge.holder_of(case)
    if judge.holders.held_by(number).max_items is None:
        return None
    rows = judge.survivors(case.all_rows)
    seen = judge.holders.newest_sightings(number)
    sizes = [
        lifetimes.weight[rows[(lifetimes.process[rows] == one.process) & (lifetimes.born[rows] <= one.time)]].sum()
        / max(one.held_by.items or 0, 1)
        * (one.held_by.max_items or 0)
        for one in seen
    ]
    return max(float(np.mean(sizes)) * len(np.unique(lifetimes.process[rows])), float(lifetimes.weight[rows].sum()))
