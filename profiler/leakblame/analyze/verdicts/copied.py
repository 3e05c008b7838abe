"""Copy-on-write: forked workers copy their parent's pages one by one, as they write to them.
Python writes an object's reference count whenever it reads the object, so reading a preloaded structure is enough."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Literal

import numpy as np

from ...capture.format.image import Array
from ...capture.format.layout import Event, Kind
from ...capture.model import Capture
from ...capture.watched import PIECE
from ...sizes import MIB
from ..evidence import Copied, HeldBy
from ..finding import Amount, Finding, Level
from ..holders.footprint import Owners
from ..holders.table import Holders
from ..ledger.resident import Resident
from ..ledger.span import Span
from ..stats.grouping import groups
from ..stats.trend import lowest_from_then_on
from ..tables import attribution
from ..tables.pages import Pages
from ..tables.progress import Axes
from . import oom
from .watched import gain, is_still_rising, rate_between

_LEAST = MIB
_LEAST_TO_EXPLAIN = 16 * MIB
"""Every forked worker copies a few MiB of its interpreter. Under this, times the root of the number of workers, it is
bounded and no structure is looked for."""
_STILL_RISING = 0.01
"""It is still rising if this share of it came in each half of the last third of serving."""
_ALSO_COPIED = 0.1
"""A structure with this share of the copied bytes is expected to be copied whole in the end."""
_AROUND_A_COLLECTION = 1.0
_BY_A_COLLECTION = 0.25
"""A collection is a cause if this share was copied within so many seconds of it. Neither is timed exactly."""
_FROZEN_BY_THE_USER = 1000
"""CPython 3.12 starts with a few hundred frozen objects of its own."""


def _copied_rows(holders: Holders, workers: Array) -> tuple[Array, Array]:
    """The parent's rows from before the fork, and the bytes of each that the worker last looked at has copied."""
    lifetimes, capture = holders.lifetimes, holders.lifetimes.capture
    for seen in reversed(capture.watched.private_pages):
        if (index := capture.process_at(seen.pid, seen.time)) in workers and len(seen.cells):
            worker, cells = capture.processes[index], np.zeros(len(seen.cells), PIECE)
            cells["start"], cells["length"] = seen.cells["start"], seen.cells["length"]
            cells["bytes"] = seen.cells["length"] * seen.cells["share"]
            is_inherited = lifetimes.process == capture.process_at(worker.ppid, worker.started)
            is_inherited &= (lifetimes.born <= worker.started) & (lifetimes.died > seen.time)
            rows = np.flatnonzero(is_inherited & (lifetimes.kind <= Kind.MMAP) & (lifetimes.size > 0))
            copied = Pages(cells).resident(capture.rows["address"][lifetimes.index[rows]], lifetimes.size[rows])
            return rows, copied / lifetimes.size[rows] * lifetimes.weight[rows]
    return np.zeros(0, int), np.zeros(0)


def _with_its_structure(finding: Finding, holders: Holders, workers: Array) -> tuple[Finding, float, float]:
    """Adds the line and holder of what is copied most. Also returns its size, and that of all that is being copied."""
    lifetimes, (rows, copied) = holders.lifetimes, _copied_rows(holders, workers)
    if not copied.any():
        return finding, 0, 0
    owners = Owners(holders, rows[:0])
    key = np.where(owners.of_row[rows] >= 0, owners.of_row[rows], -1 - lifetimes.site[rows])
    structures = sorted(groups(key, np.arange(len(rows))), key=lambda members: -copied[members].sum())
    sizes = [
        lifetimes.weight[rows[one]].sum() for one in structures if copied[one].sum() >= _ALSO_COPIED * copied.sum()
    ]
    most = rows[structures[0]]
    stack, site = attribution.typical_stack(lifetimes, most)
    owner = owners.all[owners.of_row[most[0]]] if owners.of_row[most[0]] >= 0 else None
    held_by = HeldBy(status="held", path=owner.path, container=owner.type) if owner and owner.path else None
    is_of_objects = copied[structures[0]][lifetimes.kind[most] == Kind.PYTHON].sum() > copied[structures[0]].sum() / 2
    finding = replace(
        finding, kind="python" if is_of_objects else "heap", stack=tuple(stack), site=site, held_by=held_by
    )
    return finding, float(lifetimes.weight[most].sum()), float(sum(sizes))


def _freeze(capture: Capture, level: Level, span: Span) -> Literal["would-help", "already", "no-collection"]:
    """A full collection writes to every object that can hold others, unless they are frozen. So freezing helps if much
    was copied at the time of one."""
    if any(walk.frozen >= _FROZEN_BY_THE_USER for walk in capture.walks):
        return "already"
    times = capture.events["time"][capture.events["type"] == Event.FULL_COLLECTION]
    near = max(_AROUND_A_COLLECTION, (span.end - span.start) / 20)
    steps = (
        gain(level, max(time - near, span.start), min(time + near, span.end))
        for time in times[(times > span.start) & (times < span.end)]
    )
    return "would-help" if max(steps, default=0) >= _BY_A_COLLECTION * gain(level, *span) else "no-collection"


def find_copied(holders: Holders, axes: Axes, resident: Resident, span: Span, left: Array) -> Iterator[Finding]:
    """`left` are the processes that another finding accounts for."""
    capture, (start, end) = holders.lifetimes.capture, span
    forked = np.setdiff1d(np.flatnonzero(resident.inherited), left)
    # A sample may catch a block that is yet to be filled. One that lies in inherited pages is there at the end too.
    reused, is_within = resident.reused(forked).bytes, resident.times <= end
    reused[is_within] = lowest_from_then_on(reused[is_within])
    level = Level(resident.times, np.maximum(resident.copied(forked).bytes - reused, 0))
    workers = np.intersect1d(forked, resident.alive_at(end))
    if (grown := gain(level, start, end)) < _LEAST or not len(workers):
        return
    now, is_large = float(np.interp(end, *level)), grown >= _LEAST_TO_EXPLAIN * len(workers) ** 0.5
    # Traffic may have ended well before the run did, and so may the readings.
    last = min(end, max(holders.lifetimes.serving.tree_last, 0) or end, resident.copied_share.times[-1])
    # Before the first reading, the shape of the rise is not known.
    first = resident.copied_share.times[1]
    last = last if first < last - (last - start) / 3 else min(end, resident.copied_share.times[-1])
    is_rising = (
        is_large
        and first < last
        and is_still_rising(level, max(start, last - 3 * (last - first)), last, _STILL_RISING * grown)
    )
    evidence = Copied(
        workers=len(workers),
        full_size=oom.full_size(capture, now, now, 0),
        structure_bytes=0,
        is_python=any(capture.processes[at].python for at in (*workers, *resident.alive_at(end))),
        freeze=_freeze(capture, level, span),
    )
    finding = Finding(
        verdict="undecided" if is_rising else "bounded",
        reason="copy-on-write",
        evidence=evidence,
        kind="heap",
        pids=tuple(capture.processes[at].pid for at in workers),
        amount=Amount.exactly(now),
        levels=(level,),
    )
    finding, size, being_copied = _with_its_structure(finding, holders, forked) if is_large else (finding, 0, 0)
    full = now
    if is_rising:
        most = resident.inherited[workers].sum()
        full = max(min(being_copied * len(workers), most) or most, now)
        finding = replace(finding, rate=rate_between(axes, start, end, grown))
    full_size = oom.full_size(capture, now, full, float(np.interp(end, *resident.charged())))
    yield replace(finding, evidence=replace(evidence, full_size=full_size, structure_bytes=size))
