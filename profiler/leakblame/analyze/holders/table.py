"""A holder for each surviving block.

A heap walk asks about some blocks of each stack, and about none that came after it. The rest are dealt the holders of
blocks like them: from the same stack and, where there are any, with the same label and outcome.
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
_MOST_OF_IT = 0.6
_LEAST_KNOWN = 0.1
"""A finding's holders count only if more than this share of its bytes is from stacks that were searched."""
_FREED_BY_SHUTDOWN = 0.1
_UNKNOWN = unknown("")
_STRIDE = 7919
"""A prime, so that dealing by it follows no rhythm of the server's."""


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


def _deal(keys: Array, donors: Array, wanted: Array) -> Array:
    """For each of `wanted`, one of the donors with its key, or NONE."""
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
        """For each row, whether it is a holder's own table. The request that made it larger is innocent."""
        walks = sorted(lifetimes.capture.walks, key=lambda walk: walk.time)
        later = np.flatnonzero(~lifetimes.start_up) if walks else np.zeros(0, int)
        by_process = {int(lifetimes.keeper[rows[0]]): rows for rows in groups(lifetimes.keeper[later], later)}
        self._inodes = np.array([segment.inode for segment in lifetimes.capture.segments], np.uint64)
        for walk in walks:
            self._take_in(walk, by_process.get(walk.process, later[:0]))
        self.was_searched = self.of_row != NONE
        if walks:
            rest = np.flatnonzero(lifetimes.survives & ~lifetimes.start_up & ~self.was_searched)
            self.of_row[rest] = self.like(rest, np.flatnonzero(self.was_searched & lifetimes.survives))

    def _rows_in(self, walk: HeapWalk, own: Array) -> tuple[Array, Array]:
        """The rows among `own` that the heap walk found, and the hop of each.
        Those of requests in flight are left out, as they have yet to come to their holder."""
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
        """The stacks whose surviving blocks shutdown had begun to free by `time`.
        What has the rest of their blocks may not be what had them."""
        survivors = own[self._lifetimes.survives[own]]
        stacks, inverse = np.unique(self._lifetimes.stack[survivors], return_inverse=True)
        freed = np.bincount(inverse, self._lifetimes.died[survivors] <= time, len(stacks))
        return np.asarray(stacks[freed > _FREED_BY_SHUTDOWN * np.bincount(inverse, minlength=len(stacks))])

    def _outvote_stale_pointers(self, walk: HeapWalk, rows: Array, hops: Array, numbers: Array) -> None:
        """Corrects the holders in `numbers`.
        Where most of a stack's blocks are lost, so are those that only a word like a pointer leads to."""
        lost = [number for number, seen in enumerate(self.sightings) if seen[-1].held_by.status == "lost"]
        for members in groups(self._lifetimes.stack[rows], np.arange(len(rows))) if lost else ():
            is_lost = np.isin(numbers[members], lost)
            if is_lost.mean() > 0.5:
                doubtful = [at for at in members[~is_lost].tolist() if is_by_conjecture(walk, int(hops[at]))]
                numbers[doubtful] = np.bincount(numbers[members[is_lost]]).argmax()

    def _is_a_stranger(self, library: str, stack: int) -> bool:
        """Whether the stack is all native and has no frame in `library`. Globals are searched before threads'
        variables, so one stale pointer in a library that had no part in making a list or tree can claim all of it."""
        frames = self._lifetimes.capture.stacks.path(stack)
        name = file_name(library)
        return not any(frame.language == "python" or file_name(frame.module) == name for frame in frames)

    def _take_in(self, walk: HeapWalk, own: Array) -> None:
        """Sets the holders that a heap walk found, in place of what earlier heap walks said of the same stacks.
        A late walk is trusted less, as shutdown makes garbage of whatever `main` kept."""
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
            if held_by.library and self._is_a_stranger(held_by.library, int(lifetimes.stack[rows[at]])):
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
        """For each row, the holder of one of the donors that is like it."""
        lifetimes, found = self._lifetimes, np.full(len(rows), NONE)

        def stack(some: Array) -> Array:
            return np.asarray(lifetimes.stack[some].astype(np.int64))

        def stack_and_request(some: Array) -> Array:
            return np.asarray(stack(some) << 32 | (lifetimes.label[some] + 1) * len(Outcome) + lifetimes.outcome[some])

        for key in (stack_and_request, stack):
            left = np.flatnonzero(found == NONE)
            found[left] = _deal(key(donors), self.of_row[donors], key(rows[left]))
        return found

    def shares(self, rows: Array) -> dict[int, float]:
        """Each holder's share of the rows' bytes whose holder is known, largest first.
        Empty if those are too few to go by."""
        weight, holders = self._lifetimes.weight[rows] + 1e-9, self.of_row[rows]
        totals = np.bincount(holders[holders != NONE], weight[holders != NONE])
        if totals.sum() <= _LEAST_KNOWN * weight.sum():
            return {}
        return {at: totals[at] / totals.sum() for at in np.argsort(-totals)[: np.count_nonzero(totals)].tolist()}

    def main_one(self, rows: Array) -> int:
        return next((number for number, share in self.shares(rows).items() if share >= _MOST_OF_IT), NONE)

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
