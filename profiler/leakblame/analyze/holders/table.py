"""Gives each surviving block a holder.

A heap walk searches for only some blocks of each stack, and for none that were born after it. Blocks that were not
searched get the holder of similar blocks: those from the same stack and, if there are any, with the same label and
outcome.
"""

from collections import Counter
from collections.abc import Callable, Hashable
from dataclasses import replace
from math import inf
from typing import NamedTuple, TypeVar

import numpy as np

from ...capture.format.image import Array
from ...capture.format.layout import Kind, Outcome, WalkFlag
from ...capture.heap_walks import HeapWalk
from ...text import file_name
from ..evidence import CycleStep, HeldBy
from ..stats.grouping import distinct, groups, joined
from ..tables.lifetimes import Lifetimes
from . import proofs
from .containers import Tree
from .describing import Way, describe, unknown
from .matching import NONE, Matcher, pick_donors, pick_nearest_donors
from .proofs import Proof

_MAIN_HOLDER_SHARE = 0.6
"""A holder is named for a set of rows if it has this share of their bytes. Otherwise they are `scattered`."""
_LEAST_KNOWN = 0.1
"""A finding's holders count only if more than this share of its bytes is from stacks that were searched."""
_FREED_BY_SHUTDOWN = 0.1
"""A heap walk during shutdown is ignored for a stack once over this share of that stack's survivors were freed."""
_LEAST_TO_OVERRULE = 4
"""If earlier walks found this many of a stack's blocks otherwise than a walk during shutdown, they are believed."""
_CLAIMED_BY_STALE_POINTERS = 0.25
"""A native pointer that is no container's, and leads to under this share of a stack's blocks, is taken to be stale."""
_A_MOMENT = 1 / 16
"""A holder's blocks came at one moment if their births span under this share of all the surviving blocks'."""
_UNKNOWN = unknown("")
_T = TypeVar("_T")


class Sighting(NamedTuple):
    """A holder as one heap walk saw it."""

    process: int
    time: float
    held_by: HeldBy


def _key(held_by: HeldBy) -> Hashable:
    return held_by.status, held_by.path, held_by.library, held_by.reason, held_by.lost_type, held_by.is_behind_lost


def _up_to_the_last(lifetimes: Lifetimes) -> list[HeapWalk]:
    """The walks in order of time. One that follows a process's walk at its end sees shutdown half done, and is left out
    unless the process went on to serve."""
    walks, served_until = sorted(lifetimes.capture.walks, key=lambda walk: walk.time), lifetimes.serving.last
    ends = {one.process: one.time for one in walks if one.flags & WalkFlag.AT_THE_END}
    return [one for one in walks if not served_until[one.process] <= ends.get(one.process, inf) < one.time]


def _is_during_shutdown(lifetimes: Lifetimes, walk: HeapWalk) -> bool:
    """A detach also ends the time that is judged, but the process goes on serving."""
    stop = lifetimes.serving.stop[walk.process]
    return bool(walk.flags & WalkFlag.AT_THE_END or stop < min(walk.time, lifetimes.capture.watched.detach))


class Holders:
    def __init__(self, lifetimes: Lifetimes) -> None:
        self.lifetimes = lifetimes
        self._matcher = Matcher(lifetimes)
        self.sightings: list[list[Sighting]] = []
        """For each holder, its sightings, oldest first."""
        self._numbers: dict[Hashable, int] = {}
        self._ways: dict[int, Way] = {}
        """This has an entry for each row that a heap walk found."""
        self._proofs = proofs.Proofs()
        self.of_row = np.full(len(lifetimes.index), NONE, np.int32)
        self.is_table = np.zeros(len(lifetimes.index), bool)
        """For each row, whether it is a holder's own table. The request that triggered its resize is not blamed."""
        walks = _up_to_the_last(lifetimes)
        later = np.flatnonzero(~lifetimes.start_up) if walks else np.zeros(0, int)
        by_process = {int(lifetimes.keeper[rows[0]]): rows for rows in groups(lifetimes.keeper[later], later)}
        for walk in walks:
            self._apply_walk(walk, by_process.get(walk.process, later[:0]))
        self.was_searched = self.of_row != NONE
        if walks:
            self._join_holders()
            rest = np.flatnonzero(lifetimes.survives & ~lifetimes.start_up & ~self.was_searched)
            self._extend_to(rest, np.flatnonzero(self.was_searched & lifetimes.survives))

    def _extend_to(self, rows: Array, donors: Array) -> None:
        """Gives holders to rows that were not searched. A stack's older garbage has been collected, so only the donors
        since its oldest garbage show how much of what came later is kept."""
        born, stack = self.lifetimes.born, self.lifetimes.stack
        garbage, since = donors[self.have_status(donors, "garbage")], np.full(stack.max(initial=0) + 1, inf)
        np.minimum.at(since, stack[garbage], born[garbage])
        passing, is_with_them = self._passing(donors, rows, np.isfinite(since)[stack])
        self.of_row[rows[is_with_them]] = self.like(rows[is_with_them], donors)
        rows, donors = rows[~is_with_them], np.setdiff1d(donors, passing)
        is_later = born[rows] > since[stack[rows]]
        self.of_row[rows[~is_later]] = self.like(rows[~is_later], donors)
        self.of_row[rows[is_later]] = self.like(rows[is_later], donors[born[donors] >= since[stack[donors]]])

    def _passing(self, donors: Array, rows: Array, may_be_garbage: Array) -> tuple[Array, Array]:
        """The donors that may be garbage by now, as all of their holder's came at one moment, and for each of the rows,
        whether it came with them. A walk finds the newest requests' blocks in use, which says nothing of later ones."""
        born, process, held = self.lifetimes.born, self.lifetimes.keeper, donors[self.have_status(donors, "held")]
        passing, is_with_them = [], np.zeros(len(rows), bool)
        moment = _A_MOMENT * np.ptp(born[np.concatenate((rows, donors))]) if len(held) else 0
        places = np.flatnonzero(may_be_garbage[rows])
        places = places[np.argsort(born[rows[places]])]
        times = born[rows[places]]
        for own in groups(process[held].astype(np.int64) << 32 | self.of_row[held], held):
            first, last = born[own].min(), born[own].max()
            if last - first < moment and may_be_garbage[own].any():
                passing.append(own[may_be_garbage[own]])
                near = places[times.searchsorted(first) : times.searchsorted(last, "right")]
                is_with_them[near] |= process[rows[near]] == process[own[0]]
        return joined(passing), is_with_them

    def _join_holders(self) -> None:
        """Gives the rows of holders that are one cause to the first of them."""
        rows = np.flatnonzero(self.was_searched & self.lifetimes.survives)
        seen = [one[-1].held_by for one in self.sightings]
        leads = proofs.leads(self.lifetimes, rows, self._proofs.of(rows), seen)
        self.of_row[self.was_searched] = leads[self.of_row[self.was_searched]]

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
        survivors = own[self.lifetimes.survives[own]]
        stacks, inverse = np.unique(self.lifetimes.stack[survivors], return_inverse=True)
        freed = np.bincount(inverse, self.lifetimes.died[survivors] <= time, len(stacks))
        return np.asarray(stacks[freed > _FREED_BY_SHUTDOWN * np.bincount(inverse, minlength=len(stacks))])

    def _outvote_stale_pointers(self, rows: Array, ways: list[Way], numbers: Array) -> None:
        """Corrects the holders in `numbers`, in place. If most of a stack's blocks have one holder, those that seem to
        have another only by a pointer that may be stale get that holder too."""
        is_guess = np.array([not way.is_exact for way in ways], bool)
        is_doubtful = np.array([way.is_doubtful for way in ways], bool)
        has_no_items = np.array([way.held_by.items is None for way in ways], bool)
        for members in groups(self.lifetimes.stack[rows], np.arange(len(rows))):
            own, sure = numbers[members], members[~is_doubtful[members]]
            usual = int(np.bincount(numbers[sure]).argmax()) if len(sure) else NONE
            status = self.held_by(usual).status
            if (own == usual).mean() > 0.5 and status in ("held", "lost"):
                is_minor = has_no_items[members] & (np.bincount(own)[own] < _CLAIMED_BY_STALE_POINTERS * len(own))
                doubted = is_guess[members] & (is_doubtful[members] | is_minor | (status == "lost"))
                numbers[[at for at in members[doubted] if self.held_by(numbers[at]).status != "lost"]] = usual

    def _is_unrelated_library(self, library: str, stack: int) -> bool:
        """Whether the stack is all native and has no frame in `library`.

        Such a library is not believed as a holder. Globals are searched before threads' variables, so one stale pointer
        in its globals could claim a whole list or tree that it had no part in making.
        """
        frames = self.lifetimes.capture.stacks.path(stack)
        name = file_name(library)
        return not any(frame.language == "python" or file_name(frame.module) == name for frame in frames)

    def _may_be_shutdowns_doing(
        self, rows: Array, numbers: Array, is_held: Array, is_as_before: Array, known: Array
    ) -> Array:
        """For each block of a walk during shutdown, whether what earlier walks said of its stack should stand.
        `known` has the rows that they found.

        It stands where most blocks now have no holder, and some have lost the one that they had. But a few of those do
        not speak for all the later ones, if as many had no holder then either, or if most are dead tuples, which
        anything may borrow for a while."""
        stacks, earlier = self.lifetimes.stack[rows], self.lifetimes.stack[known]
        was_unreached = (self.of_row[rows] != NONE) & ~np.isin(rows, known)

        def count(is_chosen: Array) -> Array:
            return np.asarray(np.bincount(stacks, is_chosen)[stacks])

        now, before = np.bincount(stacks)[stacks], np.bincount(earlier, minlength=stacks.max() + 1)[stacks]
        same, changed = count((is_as_before | was_unreached) & ~is_held), before - count(is_as_before)
        dead = count(numbers == self.number_of(unknown("free-list")))
        is_outvoted = (changed < _LEAST_TO_OVERRULE) & ((same >= changed) | (dead > 2 * changed) & (dead > now / 2))
        return np.asarray((count(is_held) < now / 2) & ~is_outvoted)

    def _apply_walk(self, walk: HeapWalk, own: Array) -> None:
        """Sets the holders that a heap walk found, replacing what earlier heap walks said about the same stacks. A walk
        during shutdown is trusted less, as by then whatever `main` kept has become garbage."""
        lifetimes = self.lifetimes
        rows, entries = self._matcher.rows_in(walk, own)
        is_late = _is_during_shutdown(lifetimes, walk)
        if is_late:
            is_whole = ~np.isin(lifetimes.stack[rows], self._stacks_partly_freed(own, walk.time))
            rows, entries = rows[is_whole], entries[is_whole]
        hops = walk.held["hop"][entries]
        ways = describe(Tree(walk, hops, lifetimes.born[rows]), hops.tolist())
        numbers, is_held = np.zeros(len(rows), int), np.zeros(len(rows), bool)
        for at, way in enumerate(ways):
            held_by = way.held_by
            if is_late and held_by.status == "garbage":
                held_by = unknown("shut-down")
            if held_by.library and self._is_unrelated_library(held_by.library, int(lifetimes.stack[rows[at]])):
                held_by = unknown("unnamed")
            numbers[at], is_held[at] = self._number(walk, held_by), held_by.status == "held"
        as_found = numbers.copy()
        self._outvote_stale_pointers(rows, ways, numbers)
        others = self._other_holders(walk, entries, lifetimes.born[rows])
        known = own[~np.isin(self.of_row[own], (NONE, self.number_of(unknown("incomplete"))))]
        stacks = lifetimes.stack[rows]
        is_news = np.ones(len(rows), bool)
        if is_late and len(rows):
            is_as_before = np.isin(rows, known) & ((self.of_row[rows] == numbers) | (self.of_row[rows] == as_found))
            is_as_before &= ~is_held | walk.is_complete  # or it may have stopped partway through the holder
            is_news = ~self._may_be_shutdowns_doing(rows, numbers, is_held, is_as_before, known)
        self.of_row[known[np.isin(lifetimes.stack[known], stacks[is_news])]] = NONE
        self.of_row[rows[is_news]] = numbers[is_news]
        proved = {}
        for at in np.flatnonzero(is_news).tolist():
            row, number, is_as_found = int(rows[at]), int(numbers[at]), numbers[at] == as_found[at]
            way = self._ways[row] = ways[at] if is_as_found else Way(self.held_by(number))
            proved[row] = Proof((number, *others[at]), walk.held["fate"][entries[at]] * is_as_found)
            self.is_table[row] = is_as_found and way.held_by.items is not None and not way.inside
        self._proofs.add_walk(proved)

    def _other_holders(self, walk: HeapWalk, entries: Array, born: Array) -> list[list[int]]:
        """For each of these entries of the walk, the holders that its block was found to have in later rounds."""
        found: list[list[int]] = [[] for _ in entries]
        for round in range(1, int(walk.held["round"].max(initial=0)) + 1):
            later = np.minimum(entries + round, len(walk.held) - 1)
            chosen = np.flatnonzero((later == entries + round) & (walk.held["round"][later] == round))
            hops = walk.held["hop"][later[chosen]]
            for at, way in zip(chosen, describe(Tree(walk, hops, born[chosen]), hops.tolist()), strict=True):
                if way.held_by.status == "held":
                    found[at].append(self._number(walk, way.held_by))
        return found

    def like(self, rows: Array, donors: Array) -> Array:
        """For each row, the holder of one of the `donors` rows from the same stack, or NONE. Donors with the same label
        and outcome are preferred."""
        lifetimes, found = self.lifetimes, np.full(len(rows), NONE)

        # Donors say nothing of the times of blocks that were freed, or that came after them all.
        born = lifetimes.born
        is_seen = lifetimes.survives[rows] & (born[rows] <= born[donors].max(initial=0))

        def stack(some: Array) -> Array:
            return np.asarray(lifetimes.stack[some].astype(np.int64))

        def stack_and_request(some: Array) -> Array:
            return np.asarray(stack(some) << 32 | (lifetimes.label[some] + 1) * len(Outcome) + lifetimes.outcome[some])

        for key in (stack_and_request, stack):
            others, left = (np.flatnonzero((found == NONE) & (is_seen == one)) for one in (False, True))
            found[others] = pick_donors(key(donors), self.of_row[donors], key(rows[others]))
            found[left] = pick_nearest_donors(
                key(donors), born[donors], self.of_row[donors], key(rows[left]), born[rows[left]]
            )
        return found

    def shares(self, rows: Array) -> dict[int, float]:
        """Each holder's share of the rows' bytes, largest first, counting only rows whose holder is known. It is empty
        if too few of the bytes have a known holder. Weak containers are left out, unless they have nearly all."""
        weight, holders = self.lifetimes.weight[rows] + 1e-9, self.of_row[rows]
        totals = np.bincount(holders[holders != NONE], weight[holders != NONE])
        if totals.sum() <= _LEAST_KNOWN * weight.sum():
            return {}
        strong = totals * [not seen[-1].held_by.is_weak for seen in self.sightings[: len(totals)]]
        totals = strong if strong.sum() > _LEAST_KNOWN * totals.sum() else totals
        return {at: totals[at] / totals.sum() for at in np.argsort(-totals)[: np.count_nonzero(totals)].tolist()}

    def main_one(self, rows: Array) -> int:
        """The number of the holder that has most of the rows' bytes, or NONE."""
        return next((number for number, share in self.shares(rows).items() if share >= _MAIN_HOLDER_SHARE), NONE)

    def number_of(self, held_by: HeldBy) -> int:
        return self._numbers.get(_key(held_by), NONE)

    def held_by(self, number: int) -> HeldBy:
        """The holder with this number, as it was last seen."""
        return self.sightings[number][-1].held_by if number != NONE else _UNKNOWN

    def have_status(self, rows: Array, *statuses: str) -> Array:
        """For each row, whether its holder has one of these."""
        return np.asarray(
            np.array([*(seen[-1].held_by.status in statuses for seen in self.sightings), False])[self.of_row[rows]]
        )

    def newest_sightings(self, number: int) -> list[Sighting]:
        """The holder's newest sighting in each process."""
        return list({one.process: one for one in self.sightings[number]}.values())

    def _why_none(self, rows: Array) -> str:
        capture, kinds = self.lifetimes.capture, self.lifetimes.kind[rows]
        if self.shares(rows):
            return "scattered"
        processes = [capture.processes[at] for at in distinct(self.lifetimes.process[rows])]
        # The shim refuses in the last resort, and knows less than the recorder, unless that only saw no answer.
        said = ((capture.watched.no_walks.get(one.pid), one.walk_refusal) for one in processes)
        skipped = (refusal or reason if reason == "idle" else reason or refusal for reason, refusal in said)
        if not any(one.may_walk for one in processes):
            return "off"
        if (kinds == Kind.TENSORS).all() or ((kinds == Kind.SHM_POOL).all() and capture.walks):
            return "pool"
        if (kinds == Kind.SHM).all() and capture.walks:
            return "unmapped"
        if all(one.has_unknown_python for one in processes):
            return "unknown-python"
        return next(filter(None, skipped), "too-late" if capture.walks else "no-look")

    def _commonest(self, rows: Array, part: Callable[[Way], _T | None]) -> list[_T]:
        """The values that a part of the rows' paths has, heaviest first."""
        votes: Counter[_T] = Counter()
        for row in rows[self.was_searched[rows]].tolist():
            if value := part(self._ways[row]):
                votes[value] += round(self.lifetimes.weight[row]) + 1
        return [value for value, _ in votes.most_common()]

    def cycle_of(self, rows: Array) -> tuple[CycleStep, ...]:
        return next(iter(self._commonest(rows, lambda way: way.cycle)), ())

    def items_of_type(self, name: str) -> Array:
        """The rows that are themselves a holder's items, of this type."""
        return np.array([row for row, way in self._ways.items() if way.inside == name], int)

    def are_exact(self, rows: Array) -> bool:
        """Whether heap walks found all of these rows, by real references."""
        return bool(len(rows)) and all(row in self._ways and self._ways[row].is_exact for row in rows.tolist())

    def _largest_sighting(self, number: int) -> HeldBy:
        return max(self.newest_sightings(number), key=lambda one: one.held_by.items or 0).held_by

    def of_finding(self, rows: Array, number: int = NONE) -> HeldBy:
        number = self.main_one(rows) if number == NONE else number
        if number == NONE:
            return unknown(self._why_none(rows))
        own, held_by = rows[self.of_row[rows] == number], self._largest_sighting(number)
        walked = own[self.was_searched[own]]
        if held_by.status != "held":
            return replace(held_by, cycle=self.cycle_of(walked))
        found, weight = self._proofs.of(walked), self.lifetimes.weight
        also, freed_share = proofs.outcome(number, found, weight[walked], self._largest_sighting)
        return replace(
            held_by,
            insides=tuple(self._commonest(walked, lambda way: way.inside)[:3]),
            item=next(iter(self._commonest(walked, lambda way: way.item)), None),
            also=also,
            freed_bytes=None if freed_share is None else freed_share * float(weight[own].sum()),
        )
