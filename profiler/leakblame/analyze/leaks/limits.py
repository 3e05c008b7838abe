"""A cache that declares a limit is bounded, even if it grows as steadily as a leak until it is full."""

from dataclasses import replace

import numpy as np

from ...capture.format.image import Array
from ...capture.format.layout import Kind
from ..evidence import FullSize
from ..holders.table import Sighting
from ..stats.grouping import joined
from ..stats.model import Reason
from .case import Case
from .judge import Judge

_NEARLY_ALL = 0.85
"""The least share of a case's bytes that the cache must hold.
What has another holder may be a leak beside the cache."""
_BYTES_RISE = 1.25
"""Two heap walks are compared only if the cache's bytes rose by this factor between them."""
_RISE = 1.05
"""The number of items must then have risen by this factor. Otherwise it is the items themselves that grow."""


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


def if_limited(judge: Judge, case: Case) -> Case:
    """The case, made bounded if it is only a cache that fills towards a declared limit.
    Shared memory never is: a segment that is dropped from a cache may yet stay linked."""
    number = judge.holder_of(case)
    if case.verdict == "bounded" or judge.holders.held_by(number).max_items is None:
        return case
    rows, seen = joined([judge.leaked(one) for one in case.with_others()]), judge.holders.sightings[number]
    share = judge.holders.shares(rows)[number]
    if share < _NEARLY_ALL or seen[-1].held_by.has_shared_items or (judge.lifetimes.kind[rows] == Kind.SHM).any():
        return case
    # One block that grows is the cache's own table, or else one of its items.
    is_one_block = case.is_container or case.reason == Reason.AMORTIZED
    if is_one_block and judge.holders.of_finding(rows, number).insides:
        return case
    if not is_one_block and not _is_filling(judge, rows, seen):
        return case
    beside_it = (1 - share) * sum(judge.level(one.rows) for one in case.with_others())
    return replace(case, reading=replace(case.reading, unseen=beside_it)).explained_as(Reason.LIMITED)


def full_size(judge: Judge, case: Case) -> FullSize | None:
    """What the case's cache will hold in all of its processes once it is full; None if it declares no limit.
    Items are taken to stay the size that they were at the last walk."""
    lifetimes, number = judge.lifetimes, judge.holder_of(case)
    if judge.holders.held_by(number).max_items is None:
        return None
    rows = judge.survivors(joined([one.rows for one in case.with_others()]))
    seen = judge.holders.newest_sightings(number)
    sizes = [
        lifetimes.weight[rows[(lifetimes.process[rows] == one.process) & (lifetimes.born[rows] <= one.time)]].sum()
        / max(one.held_by.items or 0, 1)
        * (one.held_by.max_items or 0)
        for one in seen
    ]
    now = float(lifetimes.weight[rows].sum())
    full = max(float(np.mean(sizes)) * len(np.unique(lifetimes.process[rows])), now)
    cgroup = lifetimes.capture.watched.cgroup
    if len(cgroup) and cgroup["use"][-1] - cgroup["page_cache"][-1] + full - now > cgroup["limit"][-1]:
        return FullSize(full, float(cgroup["limit"][-1]))
    return FullSize(full)
