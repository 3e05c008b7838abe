"""Gives each surviving block a holder.

A heap walk searches for only some blocks of each stack, and for none that were born after it. Blocks that were not
searched get the holder of similar blocks: those from the same stack and, if there are any, with the same label and
outcome.
"""

from collections import Counter
from collections.abc import Hashable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ...capture.format.image import Array
from ...capture.format.layout import Kind, Outcome, WalkFlag
from ...capture.heap_walks import HeapWalk
from ...text import file_name
from ..evidence import HeldBy
from ..stats.grouping import distinct, groups
from ..tables.lifetimes import Lifetimes
from .containers import Tree
from .describing import describe, is_by_conjecture, unknown

NONE = -1
_MAIN_HOLDER_SHARE = 0.6
"""A holder is named for a set of rows if it has this share of their bytes. Otherwise they are `scattered`."""
_LEAST_KNOWN = 0.1
"""A finding's holders count only if more than this share of its bytes is from stacks that were searched."""
_FREED_BY_SHUTDOWN = 0.1
"""A heap walk during shutdown is ignored for a stack once over this share of that stack's survivors were freed."""
_UNKNOWN = unknown("")
_STRIDE = 7919
"""The stride by which donors are picked. It is a prime, so that it does not line up with a pattern in the requests."""


class Sighting(NamedTuple):
    """A holder as one heap walk saw it."""

    process: int
    time: float
    held_by: HeldBy


def _key(held_by: HeldBy) -> Hashable:
    return held_by.status, held_by.path, held_by.library, held_by.reason, held_by.lost_type, held_by.is_behind_lost


def _matches(keys: Array, wanted: Array) -> tuple[Array, Array]:
    """The places in `wanted` that have a match, and the places of those matches in `keys`."""
    if not len(keys):
        return np.zeros(0, int), np.zeros(0, int)
    order = np.argsort(keys)
    at = order[np.minimum(np.searchsorted(keys[order], wanted), len(keys) - 1)]
    found = np.flatnonzero(keys[at] == wanted)
    return found, at[found]


def _pick_donors(keys: Array, donors: Array, wanted: Array) -> Array:
    """For each key in `wanted`, one of the `donors` that has that key in `keys`, or NONE. Picks are spread evenly over
    the matching donors, so that each holder keeps its share."""
    order = np.argsort(keys, kind="stable")
    first, last = np.searchsorted(keys[order], wanted), np.searchsorted(keys[order], wanted, "right")
    turn = first + np.arange(len(wanted)) * _STRIDE % np.maximum(last - first, 1)
    return np.asarray(np.where(last > first, np.append(donors[order], NONE)[turn], NONE))


class Holders:
    def __init__(self, lifetimes: Lifetimes) -> None:
        self._lifetimes = lifetimes
        self.sightings: list[list[Sighting]] = []
        """For each holder, its sightings, oldest first."""
        self._numbers: dict[Hashable, int] = {}
        self._insides: dict[int, str] = {}
        self.of_row = np.full(len(lifetimes.index), NONE, np.int32)
        self.is_table = np.zeros(len(lifetimes.index), bool)
        """For each row, whether it is a holder's own table. The request that triggered its resize is not blamed."""
        walks = sorted(lifetimes.capture.walks, key=lambda walk: walk.time)
        later = np.flatnonzero(~lifetimes.start_up) if walks else np.zeros(0, int)
        by_process = {int(lifetimes.keeper[rows[0]]): rows for rows in groups(lifetimes.keeper[later], later)}
        self._inodes = np.array([segment.inode for segment in lifetimes.capture.segments], np.uint64)
        for walk in walks:
            self._apply_walk(walk, by_process.get(walk.process, later[:0]))
        self.was_searched = self.of_row != NONE
        if walks:
            rest = np.flatnonzero(lifetimes.survives & ~lifetimes.start_up & ~self.was_searched)
            self.of_row[rest] = self.like(rest, np.flatnonzero(self.was_searched & lifetimes.survives))

    def _rows_in(self, walk: HeapWalk, own: Array) -> tuple[Array, Array]:
        """The rows among `own` that the heap walk found, and the hop of each. Rows of requests in flight are left out,
        as they may not have been stored in their final holder yet."""
        lifetimes, capture = self._lifetimes, self._lifetimes.capture
        rows = own[(lifetimes.died[own] > walk.time) & (lifetimes.when[own] <= walk.time)]
        blocks, segments = (rows[(lifetimes.kind[rows] == Kind.SHM) == wanted] for wanted in (False, True))
        by_birth, by_inode = (walk.held[(walk.held["kind"] == Kind.SHM) == wanted] for wanted in (False, True))
        births = (by_birth["key"].astype(np.int64) - capture.manifest.started) / 1e9
        found, at = _matches(births, lifetimes.born[blocks])
        inodes = self._inodes[capture.rows["address"][lifetimes.index[segments]]]
        shared, shared_at = _matches(by_inode["key"], inodes)
        return np.append(blocks[found], segments[shared]), np.append(by_birth["hop"][at], by_inode["hop"][shared_at])

    def _number(self, walk: HeapWalk, held_by: HeldBy) -> int:
        number = self._numbers.setdefault(_key(held_by), len(self._numbers))
        if number == len(self.sightings):
            self.sightings.append([])
        seen, sighting = self.sightings[number], Sighting(walk.process, walk.time, held_by)
        if not seen or seen[-1][:2] != sighting[:2]:
            seen.append(sighting)
        elif (held_by.items or 0) > (seen[-1].held_by.items or 0):
            seen[-1] = sighting  # the largest of several containers with one path
        return number

    def _stacks_partly_freed(self, own: Array, time: float) -> Array:
        """The stacks whose surviving blocks shutdown had begun to free by `time`. Whatever holds their remaining blocks
        may not be what held them while serving."""
        survivors = own[self._lifetimes.survives[own]]
        stacks, inverse = np.unique(self._lifetimes.stack[survivors], return_inverse=True)
        freed = np.bincount(inverse, self._lifetimes.died[survivors] <= time, len(stacks))
        return np.asarray(stacks[freed > _FREED_BY_SHUTDOWN * np.bincount(inverse, minlength=len(stacks))])

    def _outvote_stale_pointers(self, walk: HeapWalk, rows: Array, hops: Array, numbers: Array) -> None:
        """Corrects the holders in `numbers`, in place. If most of a stack's blocks are lost, then those that were
        reached only through a doubtful pointer are marked as lost too."""
        lost = [number for number, seen in enumerate(self.sightings) if seen[-1].held_by.status == "lost"]
        for members in groups(self._lifetimes.stack[rows], np.arange(len(rows))) if lost else ():
            is_lost = np.isin(numbers[members], lost)
            if is_lost.mean() > 0.5:
                doubtful = [at for at in members[~is_lost].tolist() if is_by_conjecture(walk, int(hops[at]))]
                numbers[doubtful] = np.bincount(numbers[members[is_lost]]).argmax()

    def _is_unrelated_library(self, library: str, stack: int) -> bool:
        """Whether the stack is all native and has no frame in `library`.

        Such a library is not believed as a holder. Globals are searched before threads' variables, so one stale pointer
        in its globals could claim a whole list or tree that it had no part in making.
        """
        frames = self._lifetimes.capture.stacks.path(stack)
        name = file_name(library)
        return not any(frame.language == "python" or file_name(frame.module) == name for frame in frames)

    def _apply_walk(self, walk: HeapWalk, own: Array) -> None:
        """Sets the holders that a heap walk found, replacing what earlier heap walks said about the same stacks. A walk
        during shutdown is trusted less, as by then whatever `main` kept has become garbage."""
        lifetimes = self._lifetimes
        rows, hops = self._rows_in(walk, own)
        is_late = bool(walk.flags & WalkFlag.AT_THE_END) or walk.time > lifetimes.serving.stop[walk.process]
        if is_late:
            is_whole = ~np.isin(lifetimes.stack[rows], self._stacks_partly_freed(own, walk.time))
            rows, hops = rows[is_whole], hops[is_whole]
        tree, numbers = Tree(walk, hops, lifetimes.born[rows]), np.zeros(len(rows), int)
        is_held = np.zeros(len(rows), bool)
        for at, (held_by, inside) in enumerate(describe(tree, hops.tolist())):
            self._insides[int(rows[at])] = inside
            self.is_table[rows[at]] = held_by.items is not None and not inside
            if is_late and held_by.status == "garbage":
                held_by = unknown("shut-down")
            if held_by.library and self._is_unrelated_library(held_by.library, int(lifetimes.stack[rows[at]])):
                held_by = unknown("unnamed")
            numbers[at], is_held[at] = self._number(walk, held_by), held_by.status == "held"
        as_found = numbers.copy()
        self._outvote_stale_pointers(walk, rows, hops, numbers)
        self.is_table[rows[numbers != as_found]] = False
        known = own[~np.isin(self.of_row[own], (NONE, self.number_of(unknown("incomplete"))))]
        stacks = lifetimes.stack[rows]
        if is_late and len(rows):
            is_let_go = np.bincount(stacks, is_held)[stacks] < np.bincount(stacks)[stacks] / 2
            is_news = ~(is_let_go & np.isin(stacks, lifetimes.stack[known]))
            rows, numbers = rows[is_news], numbers[is_news]
        self.of_row[known[np.isin(lifetimes.stack[known], lifetimes.stack[rows])]] = NONE
        self.of_row[rows] = numbers

    def like(self, rows: Array, donors: Array) -> Array:
        """For each row, the holder of one of the `donors` rows from the same stack, or NONE. Donors with the same label
        and outcome are preferred."""
        lifetimes, found = self._lifetimes, np.full(len(rows), NONE)

        def stack(some: Array) -> Array:
            return np.asarray(lifetimes.stack[some].astype(np.int64))

        def stack_and_request(some: Array) -> Array:
            return np.asarray(stack(some) << 32 | (lifetimes.label[some] + 1) * len(Outcome) + lifetimes.outcome[some])

        for key in (stack_and_request, stack):
            left = np.flatnonzero(found == NONE)
            found[left] = _pick_donors(key(donors), self.of_row[donors], key(rows[left]))
        return found

    def shares(self, rows: Array) -> dict[int, float]:
        """Each holder's share of the rows' bytes, largest first, counting only rows whose holder is known. It is empty
        if too few of the bytes have a known holder."""
        weight, holders = self._lifetimes.weight[rows] + 1e-9, self.of_row[rows]
        totals = np.bincount(holders[holders != NONE], weight[holders != NONE])
        if totals.sum() <= _LEAST_KNOWN * weight.sum():
            return {}
        return {at: totals[at] / totals.sum() for at in np.argsort(-totals)[: np.count_nonzero(totals)].tolist()}

    def main_one(self, rows: Array) -> int:
        """The number of the holder that has most of the rows' bytes, or NONE."""
        return next((number for number, share in self.shares(rows).items() if share >= _MAIN_HOLDER_SHARE), NONE)

    def number_of(self, held_by: HeldBy) -> int:
        return self._numbers.get(_key(held_by), NONE)

    def held_by(self, number: int) -> HeldBy:
        """The holder with this number, as it was last seen."""
        return self.sightings[number][-1].held_by if number != NONE else _UNKNOWN

    def newest_sightings(self, number: int) -> list[Sighting]:
        """The holder's newest sighting in each process."""
        return list({one.process: one for one in self.sightings[number]}.values())

    def _why_none(self, rows: Array) -> str:
        capture, kinds = self._lifetimes.capture, self._lifetimes.kind[rows]
        if self.shares(rows):
            return "scattered"
        processes = [capture.processes[at] for at in distinct(self._lifetimes.process[rows])]
        skipped = (one.walk_refusal or capture.watched.no_walks.get(one.pid) for one in processes)
        if not any(one.may_walk for one in processes):
            return "off"
        if np.isin(kinds, (Kind.SHM_POOL, Kind.TENSORS)).all():
            return "pool"
        if (kinds == Kind.SHM).all() and capture.walks:
            return "unmapped"
        if all(one.has_unknown_python for one in processes):
            return "unknown-python"
        return next(filter(None, skipped), "too-late" if capture.walks else "no-look")

    def of_finding(self, rows: Array, number: int = NONE) -> HeldBy:
        number = self.main_one(rows) if number == NONE else number
        if number == NONE:
            return unknown(self._why_none(rows))
        walked = rows[self.was_searched[rows] & (self.of_row[rows] == number)]
        insides: Counter[str] = Counter()
        for row in walked.tolist():
            insides[self._insides[row]] += round(self._lifetimes.weight[row])
        largest = max(self.newest_sightings(number), key=lambda one: one.held_by.items or 0)
        return replace(largest.held_by, insides=tuple(text for text, _ in insides.most_common(3) if text))
