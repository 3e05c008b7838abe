"""What follows from cutting the holders: which of them are one cause, and how much letting go would free."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from ...capture.format.image import Array
from ...capture.format.layout import Fate
from ..evidence import HeldBy
from ..tables import blame
from ..tables.lifetimes import Lifetimes

NATIVE_CODE = HeldBy(status="held", path="<native code>")
_RUNNING = ("Thread", "Task")
_OF_THE_RUNTIME = ("threading.", "asyncio.", "_asyncio.", "concurrent.", "<thread threading.")
"""The paths by which the runtime keeps track of threads and tasks. It lets go as they end."""
_LEAST_SHARE = 0.03
"""Another holder is named if it keeps this share of the bytes. Less is what a variable or a request happens to have."""
_LEAST_BLOCKS = 4
"""It must also keep this many blocks."""
_LEAST_FOR_NATIVE_CODE = 0.25
"""The same share for native code. It is higher, as some references are missed that Python objects do own."""
_LEAST_TRIED = 0.25
"""What would be freed is given only if the holders of this share of the searched bytes were cut."""
_LEAST_FOR_THE_LEAD = 0.2
"""Of holders that are one cause, any that has this share of the largest one's bytes may be named first."""


class Proof(NamedTuple):
    """What a heap walk found out about one block."""

    holders: tuple[int, ...]
    """The number of its holder, then those of the holders that were left when the earlier ones were cut."""
    fate: int


class Proofs:
    """The proof for each row that a heap walk found. A large heap may leave a walk no time to cut its holders. What an
    earlier walk proved about the same holder then stands."""

    def __init__(self) -> None:
        self._of_row: dict[int, Proof] = {}
        self._last_tried: dict[int, list[Proof]] = {}

    def add_walk(self, found: dict[int, Proof]) -> None:
        by_holder = defaultdict(list)
        for row, proof in found.items():
            by_holder[proof.holders[0]].append(row)
        self._of_row |= found
        for holder, rows in by_holder.items():
            if np.mean([found[row].fate != Fate.UNKNOWN for row in rows]) >= _LEAST_TRIED:
                self._last_tried[holder] = [found[row] for row in rows]
            elif earlier := self._last_tried.get(holder):
                self._of_row |= {row: earlier[at * len(earlier) // len(rows)] for at, row in enumerate(rows)}

    def of(self, rows: Array) -> list[Proof]:
        return [self._of_row[row] for row in rows.tolist()]


def _sharing(found: list[Proof], weight: Array) -> Iterator[tuple[int, int]]:
    """The pairs of holders where one mostly keeps what the other keeps too."""
    own, shared, blocks = Counter[int](), Counter[tuple[int, int]](), Counter[tuple[int, int]]()
    for (first, *others), size in zip((proof.holders for proof in found), weight.tolist(), strict=True):
        own[first] += size
        for other in set(others):
            shared[first, other] += size
            blocks[first, other] += 1
    for (first, other), size in shared.items():
        is_real = size >= _LEAST_SHARE * own[first] and blocks[first, other] >= _LEAST_BLOCKS
        if is_real and (own[other] - shared[other, first] <= size or own[first] <= 2 * size):
            yield first, other


def _in_one_library(lifetimes: Lifetimes, rows: Array, numbers: Array, seen: list[HeldBy]) -> Iterator[tuple[int, int]]:
    """The pairs of holders inside one library's object that one line of the user's fills. To the user they are one."""
    by_call = defaultdict(list)
    for number in np.unique(numbers).tolist():
        held_by, own = seen[number], rows[numbers == number]
        if len(own) >= _LEAST_BLOCKS and len(held_by.trail) > 1 and held_by.max_items is None:
            site, file = int(np.bincount(lifetimes.site[own], lifetimes.weight[own]).argmax()), held_by.trail[-1].file
            is_the_users_call = blame.owner(lifetimes.blame.sites[site]) == blame.Owner.USER
            if is_the_users_call and (not file or lifetimes.capture.package_of(file)):
                by_call[site, held_by.trail[0].path].append(number)
    return ((first, other) for first, *others in by_call.values() for other in others)


def _in_one_native_structure(
    lifetimes: Lifetimes, rows: Array, numbers: Array, seen: list[HeldBy]
) -> Iterator[tuple[int, int]]:
    """The pairs of one native library's globals that hold blocks mostly of one stack. Its tables and free lists point
    into each other, so which of them a heap walk comes from is chance."""
    by_stack = defaultdict(list)
    for number in np.unique(numbers).tolist():
        held_by, own = seen[number], rows[numbers == number]
        if len(own) >= _LEAST_BLOCKS and held_by.library and not held_by.trail:
            stacks, inverse = np.unique(lifetimes.stack[own], return_inverse=True)
            by_stack[held_by.library, stacks[np.bincount(inverse, lifetimes.weight[own]).argmax()]].append(number)
    return ((first, other) for first, *others in by_stack.values() for other in others)


def leads(lifetimes: Lifetimes, rows: Array, found: list[Proof], seen: list[HeldBy]) -> Array:
    """For each holder in `seen`, the one that is named first for its cause. `found` has the proof of each row."""
    numbers, weight = np.array([proof.holders[0] for proof in found], int), lifetimes.weight[rows]
    cause = np.arange(len(seen))
    alike = (
        pair for rule in (_in_one_library, _in_one_native_structure) for pair in rule(lifetimes, rows, numbers, seen)
    )
    for first, other in (*_sharing(found, weight), *alike):
        cause[cause == cause[other]] = cause[first]
    held, lead = np.bincount(numbers, weight, len(seen)), np.arange(len(seen))
    for one in np.flatnonzero(np.bincount(cause) > 1):
        members = np.flatnonzero(cause == one)
        large = members[held[members] >= _LEAST_FOR_THE_LEAD * held[members].max()]
        # Not by size, which would differ from run to run.
        lead[members] = min(
            large, key=lambda at: (seen[at].container not in _RUNNING, len(seen[at].trail), seen[at].path)
        )
    return lead


def outcome(
    lead: int, found: list[Proof], weight: Array, held_by: Callable[[int], HeldBy]
) -> tuple[tuple[HeldBy, ...], float | None]:
    """The other holders of these blocks, and the share of their bytes that would be freed if they all let go."""
    kept, blocks = Counter[int](), Counter[int]()
    for proof, size in zip(found, weight.tolist(), strict=True):
        kept.update(dict.fromkeys(proof.holders, size))
        blocks.update(set(proof.holders))
    named = {at for at in kept if kept[at] >= _LEAST_SHARE * weight.sum() and blocks[at] >= _LEAST_BLOCKS} | {lead}
    others = sorted((held_by(at) for at in named - {lead}), key=lambda one: (one.container not in _RUNNING, one.path))
    fates = np.array([proof.fate for proof in found], int)
    if any(held_by(at).container in _RUNNING for at in named):
        # Native code has references to a running thread or a waiting task, but those end with it.
        others = [one for one in others if not (one.path or "").startswith(_OF_THE_RUNTIME)]
        fates[fates == Fate.KEPT_NATIVELY] = Fate.FREED
    tried = weight[fates != Fate.UNKNOWN].sum()
    if not tried or tried < _LEAST_TRIED * weight.sum():
        return tuple(others), None
    if weight[fates == Fate.KEPT_NATIVELY].sum() >= _LEAST_FOR_NATIVE_CODE * tried:
        return (*others, NATIVE_CODE), None
    is_freed = np.array([named.issuperset(proof.holders) for proof in found]) & np.isin(fates, (Fate.FREED, Fate.KEPT))
    return tuple(others), float(weight[is_freed].sum() / tried)
