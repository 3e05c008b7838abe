"""Names an owner for all live memory, whatever its verdict.

A leak's owner is its holder. Other memory is put down to the thing that the programmer would name, such as a model or
an index, and not to a container deep inside that.
"""

from typing import NamedTuple

import numpy as np

from ...capture.format.image import Array
from ...capture.format.layout import Kind, Link, Role, Shape, WalkFlag
from ...capture.heap_walks import HeapWalk, Hop
from ...capture.stacks import Frame
from ...text import file_name
from .. import known_causes
from ..stats.grouping import groups
from ..tables import blame
from ..tables.lifetimes import Lifetimes
from . import paths
from .containers import has_items
from .matching import NONE, Matcher, pick_donors
from .table import Holders

_NOT_HELD = {"garbage": "<cyclic garbage>", "lost": "<lost>"}
_LEAST_KNOWN = 0.02
"""The least share of a stack's bytes whose owners may stand for the rest."""
_INSIDE_A_MODEL = ("_modules", "_parameters", "_buffers")


class Owner(NamedTuple):
    path: str | None
    type: str | None = None
    site: Frame | None = None
    """Where the memory was allocated, if no path is known."""


class Owners:
    def __init__(self, holders: Holders, growing: Array) -> None:
        """The holders of the `growing` rows are the owners of all that they keep."""
        lifetimes = self._lifetimes = holders.lifetimes
        self._numbers: dict[Owner, int] = {}
        self.of_row = np.full(len(lifetimes.index), NONE, np.int32)
        rows, matcher = live_rows(lifetimes), Matcher(lifetimes)
        importing = lifetimes.blame.importing[lifetimes.stack]
        by_process = {int(lifetimes.keeper[own[0]]): own for own in groups(lifetimes.keeper[rows], rows)}
        for walk in sorted(lifetimes.capture.walks, key=lambda walk: walk.time):
            found, entries = matcher.rows_in(walk, by_process.get(walk.process, rows[:0]))
            for row, hop in zip(found.tolist(), walk.held["hop"][entries].tolist(), strict=True):
                if owner := self._owner_on(walk, hop, bool(importing[row])):
                    self.of_row[row] = self._number(owner)
        # Holders has outvoted the stale pointers in native globals.
        native = [at for at, seen in enumerate(holders.sightings) if seen[-1].held_by.library]
        growing = np.flatnonzero(np.isin(holders.of_row, [*native, *np.unique(holders.of_row[growing])]))
        for own in groups(holders.of_row[growing], growing):
            held_by = holders.held_by(int(holders.of_row[own[0]]))
            if path := held_by.path or _NOT_HELD.get(held_by.status):
                self.of_row[own] = self._number(Owner(path, None if path.endswith(">") else held_by.container))
        self._name_allocators(rows[lifetimes.kind[rows] == Kind.MMAP])
        for key in (lifetimes.stack, lifetimes.blame.chain_of[lifetimes.stack] * ~importing):
            self._give_similar_owners(rows[key[rows] > 0], key)
        rest = rows[self.of_row[rows] == NONE]
        for own in groups(lifetimes.stack[rest], rest):
            self.of_row[own] = self._number(self._by_stack(int(lifetimes.stack[own[0]])))
        self.all = list(self._numbers)

    def _number(self, owner: Owner) -> int:
        return self._numbers.setdefault(owner, len(self._numbers))

    def _name_allocators(self, mappings: Array) -> None:
        """An allocator's mapping has the blocks of many holders, and is not owned by the first that points into it."""
        for own in groups(self._lifetimes.stack[mappings], mappings):
            cause = known_causes.by_stack(self._lifetimes.capture.stacks.path(int(self._lifetimes.stack[own[0]])), 0)
            if cause and cause.is_an_allocator:
                self.of_row[own] = self._number(Owner(f"<{cause.name}>"))

    def _give_similar_owners(self, rows: Array, key: Array) -> None:
        """Gives the rows that were not searched the owners of those with the same key, if enough of them were."""
        weight, is_known = self._lifetimes.weight[rows], self.of_row[rows] != NONE
        is_enough = np.bincount(key[rows], weight * is_known) >= _LEAST_KNOWN * np.bincount(key[rows], weight)
        known, rest = rows[is_known], rows[~is_known & is_enough[key[rows]]]
        self.of_row[rest] = pick_donors(key[known], self.of_row[known], key[rest])

    def _by_stack(self, stack: int) -> Owner:
        """The package whose import allocated, or else only the line."""
        lifetimes = self._lifetimes
        frames = lifetimes.capture.stacks.path(stack) if lifetimes.blame.importing[stack] else []
        called = blame.called_by_the_user(frames)
        imported = (one for one in called if one.function == "<module>" and one.language == "python")
        if module := next(imported, None):
            return Owner(f"import {file_name(module.module).removesuffix('.py') or '(standard library)'}")
        site = lifetimes.blame.sites[lifetimes.blame.site_of[stack]]
        return Owner(None, site=site) if site.function else Owner("<the runtime>")

    def _is_the_users(self, hop: Hop) -> bool:
        return blame.is_the_users(hop.file, self._lifetimes.capture.package_of(hop.file))

    def _owner_on(self, walk: HeapWalk, end: int, is_of_an_import: bool) -> Owner | None:
        hops = [walk.hops[number] for number in walk.lineage(end)]
        if hops[0].shape == Shape.GARBAGE and not walk.flags & WalkFlag.AT_THE_END:
            return Owner(_NOT_HELD["garbage"])
        if hops[0].shape in (Shape.GARBAGE, Shape.LOST, Shape.FREE_LIST, Shape.INTERNED):
            return None
        start, text = paths.start_of(hops)
        is_the_users = hops[0].shape != Shape.GLOBAL and self._is_the_users(hops[start])
        own = [at for at, hop in enumerate(hops) if hop.shape == Shape.OTHER and self._is_the_users(hop)]
        if not is_the_users and own and own[0] > start:  # a framework keeps an object of the user's class
            start, text, is_the_users = own[0], f"<{paths.type_name(hops[own[0]])}>", True
        is_code = (
            is_of_an_import
            or any(hop.type == "code" for hop in hops)
            or hops[-1].shape in (Shape.FUNCTION, Shape.CLASS)
        )
        if not is_the_users and (
            is_code or hops[0].shape in (Shape.UNNAMED, Shape.GLOBAL) or paths.is_ours(hops[start])
        ):
            is_native = hops[0].shape == Shape.GLOBAL and not is_of_an_import
            return Owner(text) if is_native and not hops[-1].roles & Role.DOUBTFUL else None
        last = self._last_name(hops, start, is_the_users)
        if last == start and hops[start].shape != Shape.OTHER:
            return None
        pieces = paths.pieces_after(hops[: last + 1], start)
        text = text + "".join(pieces) if hops[start].shape == Shape.OTHER else paths.path_to(hops[: last + 1])
        return Owner(text + paths.ITEMS * has_items(hops[last]), paths.type_name(hops[last]))

    def _last_name(self, hops: list[Hop], start: int, is_the_users: bool) -> int:
        """The index of the last hop that the programmer would spell out: before any container's item, and before the
        insides of a model or of a library's object."""
        last, is_in_a_library = start, False
        for at in range(start + 1, len(hops)):
            hop, parent = hops[at], hops[at - 1]
            if hop.name in _INSIDE_A_MODEL or hop.shape == Shape.BLOCK or parent.shape == Shape.ARRAY:
                break
            is_on_the_way = hop.link == Link.ATTRIBUTES or parent.shape in (Shape.CELL, Shape.FUNCTION)
            if not hop.name and not is_on_the_way:
                break
            # The user's own names can follow a library's, as in `app.state.model`.
            is_written = hop.link in (Link.KEPT_ATTRIBUTE, Link.KEY) or not is_in_a_library or not is_the_users
            last = at if (hop.name or parent.shape == Shape.CELL) and is_written else last
            if hop.shape == Shape.OTHER:
                is_in_a_library = (
                    not self._is_the_users(hop)
                    and hop.type != "types.SimpleNamespace"
                    and bool(hop.file or "." in hop.type)
                )
            elif hop.link == Link.KEPT_ATTRIBUTE:
                is_in_a_library = False
        return last


def live_rows(lifetimes: Lifetimes) -> Array:
    """The rows that were alive at the end."""
    return np.flatnonzero(lifetimes.survives & lifetimes.serving.is_there_at_the_end[lifetimes.keeper])
