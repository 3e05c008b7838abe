"""Cycles that wait for Python's collector pile up just as a leak does."""

from math import inf

import numpy as np

from ....capture.format.image import Array
from ....capture.format.layout import Event, Flag
from ....capture.model import Capture
from ...holders.matching import NONE
from ...stats.model import Reason
from ...tables.lifetimes import Lifetimes
from ..case import Case
from ..decide import Note
from ..judge import Judge

_FEW = 1 / 8
"""Blocks may still be garbage if under this share of their bytes has survived a full collection."""
_IN_USE = 0.05
"""A block that is younger than so many seconds at a collection may still be in use."""
_STANDARD_ERRORS = 2.2
"""Sampled bytes are believed if they are this far from none, which takes five samples of small blocks."""
_FREE_LIST_LENGTH = 2000
"""CPython keeps up to this many dead tuples of each length for reuse, until a full collection."""
_SAMPLING_MARGIN = 3
"""A full free list gives only a few samples, so its estimate may be this many times too high."""


def last_collections(capture: Capture, before: Array | None = None) -> Array:
    """For each process, when its last full collection came."""
    full = capture.events[capture.events["type"] == Event.FULL_COLLECTION]
    if before is not None:
        full = full[full["time"] < before[full["process"]]]
    last = np.full(len(capture.processes), -inf)
    np.maximum.at(last, full["process"], full["time"])
    return last


def _is_freed_by_the_collector(lifetimes: Lifetimes, rows: Array) -> bool:
    dead = rows[~lifetimes.survives[rows]]
    return bool(
        lifetimes.weight[dead[lifetimes.flags[dead] & Flag.COLLECTED != 0]].sum() > lifetimes.weight[dead].sum() / 2
    )


def _older_than_a_collection(lifetimes: Lifetimes, rows: Array, in_use: Array | float = _IN_USE) -> Array:
    """The rows that came through a full collection while serving, at an age of over `in_use` seconds.
    They were kept then, or gc.freeze() hides them from the collector."""
    last = last_collections(lifetimes.capture, lifetimes.serving.last)[lifetimes.process[rows]]
    return np.asarray(rows[lifetimes.born[rows] < last - in_use])


def _has_outlived_a_collection(lifetimes: Lifetimes, rows: Array) -> bool:
    weight = lifetimes.weight
    return bool(weight[_older_than_a_collection(lifetimes, rows)].sum() >= _FEW * weight[rows].sum())


def was_surely_kept(judge: Judge, suspects: Array) -> bool:
    """Whether what is now garbage was kept through a collection, as a leak is that the program drops as it ends.
    A block may be in use for as long as others from its line have lived, as in a queue. Blocks that are still held say
    nothing of the garbage beside them."""
    lifetimes, rows = judge.lifetimes, suspects[~judge.holders.have_status(suspects, "held", "lost")]
    old = _older_than_a_collection(lifetimes, rows, np.maximum(lifetimes.longest_life[lifetimes.site[rows]], _IN_USE))
    kept, error = lifetimes.weight[old].sum(), np.sqrt(lifetimes.variance[old].sum())
    return bool(kept > _STANDARD_ERRORS * error and kept >= _FEW * lifetimes.weight[rows].sum())


def _fit_in_free_lists(lifetimes: Lifetimes, rows: Array) -> bool:
    """Whether the rows are few enough to be dead tuples. If not, more has piled up since a heap walk saw them dead."""
    sizes = lifetimes.capture.rows["size"][lifetimes.index[rows]]
    lists = set(zip(lifetimes.process[rows].tolist(), sizes.tolist(), strict=True))
    return bool(lifetimes.weight[rows].sum() <= _SAMPLING_MARGIN * _FREE_LIST_LENGTH * sum(size for _, size in lists))


def _guess(lifetimes: Lifetimes, rows: Array, suspects: Array) -> Note | None:
    """A note if the suspects, which have no known holder, may only be waiting for the collector.
    `suspects` are those of the line's `rows` that seem to have leaked."""
    capture, weight = lifetimes.capture, lifetimes.weight[suspects]
    born, process = lifetimes.born[suspects], lifetimes.process[suspects]
    if weight[lifetimes.flags[suspects] & Flag.COLLECTED != 0].sum() > weight.sum() / 2:
        # The collector freed them after serving. So they were garbage all along, unless they survived an earlier full
        # collection.
        return None if _has_outlived_a_collection(lifetimes, suspects) else Note.GARBAGE
    last = last_collections(capture)
    makers = capture.events["stack"][capture.events["type"] == Event.GARBAGE]
    if (
        weight[born < last[process]].sum() >= _FEW * weight.sum()
        or np.isin(lifetimes.stack[rows], makers).mean() <= 0.5
    ):
        return None
    was_collected = (lifetimes.flags[rows] & Flag.COLLECTED != 0) & ~lifetimes.survives[rows]
    is_proved = was_collected.any() and (lifetimes.born[rows] < last[lifetimes.process[rows]]).any()
    return Note.GARBAGE if is_proved else Note.MAY_BE_GARBAGE


def _is_being_frozen(lifetimes: Lifetimes, rows: Array) -> bool:
    """Whether a process of the rows called gc.freeze() between its last two heap walks, which hid what was garbage."""
    walks = sorted(lifetimes.capture.walks, key=lambda walk: walk.time)
    processes = np.unique(lifetimes.process[rows]).tolist()
    counts = [[walk.frozen for walk in walks if walk.process == process][-2:] for process in processes]
    return any(len(two) == 2 and two[1] > two[0] > 0 for two in counts)


def _is_garbage_more_than_anything(judge: Judge, rows: Array) -> bool:
    """Whether more of the rows are garbage than are under any one holder, among them all or among those that are as old
    as the garbage. Younger ones may be passing through a queue, or have been seen only at shutdown."""
    holders, born, weight = judge.holders, judge.lifetimes.born, judge.lifetimes.weight
    garbage = rows[holders.have_status(rows, "garbage")]
    youngest = born[garbage[holders.was_searched[garbage]]].max(initial=-inf)
    is_much = weight[garbage].sum() >= _FEW * weight[rows].sum()

    def leads(some: Array) -> bool:
        largest = holders.held_by(next(iter(holders.shares(some)), NONE))
        return largest.status == "garbage" and not largest.is_collector_off

    return leads(rows) or bool(is_much and leads(rows[born[rows] <= youngest]))


def inspect(judge: Judge, case: Case) -> Note | None:
    lifetimes = judge.lifetimes
    if case.reason in (Reason.SAWTOOTH, Reason.EVICTS):
        return Note.GARBAGE if _is_freed_by_the_collector(lifetimes, case.rows) else None
    if not len(suspects := judge.leaked(case)):
        return None
    held_by = judge.held_by(case)
    if held_by.status == "garbage":
        if held_by.is_collector_off or _is_being_frozen(lifetimes, suspects):
            return None
        if not _has_outlived_a_collection(lifetimes, suspects):
            return Note.GARBAGE
        return None if was_surely_kept(judge, suspects) else Note.MAY_BE_GARBAGE
    if case.verdict == "bounded":
        return None
    if _is_garbage_more_than_anything(judge, suspects) and not was_surely_kept(judge, suspects):
        return Note.MAY_BE_GARBAGE
    if held_by.status != "unknown":
        return None
    if held_by.reason == "free-list" and _fit_in_free_lists(lifetimes, suspects):
        return Note.GARBAGE
    return None if case.is_container else _guess(lifetimes, case.rows, suspects)
