"""Ties a finding's holder to the program's code: whose it is, and which lines define it, fill it and make its items."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from ...capture.format.image import Array
from ...capture.format.layout import Event, Flag
from ...capture.stacks import Frame
from ...capture.symbols.python_definitions import Name
from ...capture.symbols.source_lines import Sources
from ...text import file_name
from ..evidence import HeldBy
from ..finding import Finding
from ..stats.grouping import groups
from ..tables.blame import Owner, called_by_the_user, is_the_users, owner, since_handed_over, site_of
from .table import Holders

_MOST_STACKS = 40
"""Only a finding's heaviest stacks are read."""
_MOST_FILES = 40
"""The most files that are searched for the line that fills a holder."""
_MANY_TIMERS = 0.25
"""A line is named for its timers if it starts this share of what the commonest line does."""
_PLAIN_CONTAINERS = ("list", "dict", "set", "deque", "defaultdict", "OrderedDict")
_PART_OF_PYTHON = re.compile(r"/lib-dynload/(?!_ctypes)|/uvloop/|/greenlet/")
"""The extensions that are on a stack only because they run the code above them."""


def extensions_on(stack: Sequence[Frame]) -> list[str]:
    return [one.module for one in stack if owner(one) == Owner.NATIVE and not _PART_OF_PYTHON.search(one.module)]


class Code:
    def __init__(self, holders: Holders, sources: Sources, finding: Finding, rows: Array) -> None:
        """`rows` are all the rows of the finding's lines, freed or not."""
        self._holders, self._lifetimes, self._capture = holders, holders.lifetimes, holders.lifetimes.capture
        self._sources, self._finding, self._rows = sources, finding, rows

    def _stacks(self, rows: Array) -> list[list[Frame]]:
        stacks, inverse = np.unique(self._lifetimes.stack[rows], return_inverse=True)
        heaviest = np.argsort(-np.bincount(inverse, self._lifetimes.weight[rows], len(stacks)), kind="stable")
        return [self._capture.stacks.path(stack) for stack in stacks[heaviest[:_MOST_STACKS]].tolist()]

    def _frame(self, file: str, line: int | None, function: str) -> Frame:
        return Frame(function, file, line, "python", self._capture.package_of(file))

    def _is_the_users(self, file: str) -> bool:
        return is_the_users(file, self._capture.package_of(file))

    def _defined_at(self, held_by: HeldBy) -> Frame | None:
        lines = ((name, self._sources.definition(name)) for name in held_by.names)
        return next((self._frame(name.file, line, name.scope or "<module>") for name, line in lines if line), None)

    def _store(self, name: str, files: Iterable[str], stacks: list[list[Frame]], may_guess: bool) -> Frame | None:
        """The line that stores into this name: one that is on the stacks, or else the nearest in a function that is.
        With `may_guess`, the only such line in the files will do too."""
        files = list(dict.fromkeys(files))[:_MOST_FILES]
        found = [self._frame(file, *place) for file in files for place in self._sources.stores(file, name)]
        frames = [frame for stack in stacks for frame in stack[::-1] if frame.line]
        near = [
            (line.line != frame.line, at, abs((line.line or 0) - (frame.line or 0)), line)
            for line in found
            for at, frame in enumerate(frames)
            if (frame.file, frame.function) == (line.file, line.function)
        ]
        return min(near)[-1] if near else found[0] if may_guess and len(found) == 1 else None

    def _start_of_threads(self) -> Frame | None:
        events = self._capture.events
        events = events[
            (events["type"] == Event.THREAD) & np.isin(events["process"], self._lifetimes.process[self._rows])
        ]
        return site_of(self._capture.stacks.path(int(np.bincount(events["stack"]).argmax()))) if len(events) else None

    def _starts_of_timers(self) -> list[Frame]:
        """The lines that start many of the waiting timers, the commonest first. Several may keep the same objects."""
        rows, votes = self._holders.items_of_type("TimerHandle"), Counter[Frame]()
        for own in groups(self._lifetimes.stack[rows], rows):
            frames = self._capture.stacks.path(int(self._lifetimes.stack[own[0]]))[::-1]
            if line := next((one for one in frames if one.language == "python" and owner(one) >= Owner.LIBRARY), None):
                votes[line] += round(self._lifetimes.weight[own].sum())
        return [line for line, size in votes.most_common() if size >= _MANY_TIMERS * max(votes.values())]

    def _stored_at(self, held_by: HeldBy) -> tuple[Frame | None, str | None]:
        """The line that fills the holder and, if it is the user's, the path that it uses. That may be a shorter one:
        the user puts into a Queue, and the standard library into that queue's deque."""
        if held_by.container == "Thread":
            return self._start_of_threads(), None
        is_own = self._holders.of_row == self._holders.number_of(held_by)
        tables = self._stacks(np.flatnonzero(is_own & self._holders.is_table))
        stacks = tables + self._stacks(self._rows)
        on_stacks = [frame.file for stack in stacks for frame in stack[::-1] if frame.language == "python"]
        files = [*(name.file for name in held_by.trail[::-1]), *on_stacks]
        own_files = [file for file in dict.fromkeys(files) if self._is_the_users(file)]
        if held_by.container == "atexit":
            return self._store("atexit", own_files, stacks, True) or self._store("atexit", files, stacks, False), None
        is_a_local = any(one.kind == "variable" for one in held_by.names)
        for name in held_by.trail[:-3:-1]:
            is_last = name == held_by.trail[-1]
            if not is_last and self._is_the_users(held_by.trail[-1].file):
                break
            if is_last and is_a_local and not self._is_the_users(name.file):
                continue  # the user's variable of that name is another
            if line := self._store(name.name, own_files, stacks, self._is_the_users(name.file)):
                return line, name.path
        last = held_by.trail[-1] if held_by.trail else None
        if last and (line := self._store(last.name, [last.file], stacks, True)):
            return line, None
        # The container is filled under another name. A resize of its table is the store itself.
        python = [frame for frame in tables[0] if frame.language == "python"] if tables else []
        is_plain = held_by.container in _PLAIN_CONTAINERS and last and self._is_the_users(last.file)
        return (python[-1], last.path) if python and last and is_plain else (None, None)

    def _made_at(self, held_by: HeldBy) -> Frame | None:
        """The user's call to the item's constructor, if most of the item is allocated beneath that."""
        stack, item = self._finding.stack, held_by.item
        inits = [at for at, one in enumerate(stack) if item and (one.function, one.file) == ("__init__", item.file)]
        return site_of(list(stack[: inits[0]])) if inits and inits[0] else None

    def _package(self, file: str) -> str:
        if folder := self._capture.package_of(file):
            return self._sources.release(folder) or file_name(folder).removesuffix(".py")
        standard = re.search(r"/lib(?:64)?/python3[.\d]*t?/(?:lib-dynload/)?(\w+)", file)
        return f"Python's {standard[1]}" if standard else file_name(file)

    def _library_called(self, stack: Sequence[Frame]) -> str:
        """The file of the library that the user's innermost line calls, or an empty string."""
        files = (frame.file if frame.language == "python" else frame.module for frame in called_by_the_user(stack))
        return next((file for file in files if self._capture.package_of(file)), "")

    def _call_into(self, file: str, stored_at: Frame | None) -> Frame | None:
        """The user's line that leads to the file's library, on the heaviest stack that has one. One that is handed its
        items is on no stack. Then it is the line whose source calls that library, or the function that stores."""
        library, stacks = self._capture.package_of(file) or file, [*map(since_handed_over, self._stacks(self._rows))]
        for stack in stacks:
            inside = [
                at
                for at, frame in enumerate(stack)
                if frame.file.startswith(library) or frame.module.startswith(library)
            ]
            if calls := [frame for frame in stack[: max(inside, default=0)] if owner(frame) == Owner.USER]:
                return calls[-1]
        names = [file_name(library).removesuffix(".py"), *([stored_at.function] if stored_at else [])]
        call = re.compile(rf"\b({'|'.join(map(re.escape, names))})(\.\w+)*\(")
        own = (frame for stack in stacks for frame in stack[::-1] if owner(frame) == Owner.USER)
        return next((frame for frame in own if call.search(self._sources.line(frame))), None)

    def _is_own_native_code(self, library: str) -> bool:
        """Whether the file is no installed library, and the finding's line is in source of it that can be read."""
        site = self._finding.site
        return not self._capture.package_of(library) and bool(
            site and site.module == library and self._sources.line(site)
        )

    def _held(self, held_by: HeldBy) -> HeldBy:
        timers = self._starts_of_timers() if held_by.has_timers else []
        stored_at, handle = (next(iter(timers), None), None) if held_by.has_timers else self._stored_at(held_by)
        own = [name for name in held_by.trail if self._is_the_users(name.file)]
        if held_by.has_timers:
            file = stored_at.file if stored_at and owner(stored_at) != Owner.USER else ""
        elif handle or (own and own[-1] == held_by.trail[-1]):
            file = ""
        elif held_by.library:
            file = "" if self._is_own_native_code(held_by.library) else held_by.library
        elif held_by.trail:
            file = held_by.trail[-1].file or self._library_called(self._finding.stack)
        else:  # threads and exit handlers belong to whoever adds them
            file = stored_at.file if stored_at and owner(stored_at) != Owner.USER else ""
        site = self._finding.site
        if file and not self._capture.package_of(file) and not held_by.library and site and site.language == "python":
            file = site.file if site.module else file  # the standard library keeps only what it is given
        return replace(
            held_by,
            defined_at=self._defined_at(held_by),
            stored_at=stored_at,
            also_stored_at=tuple(timers[1:]),
            made_at=self._made_at(held_by),
            handle=handle or (own[-1].path if own else None),
            package=self._package(file) if file else None,
            fed_at=self._call_into(file, stored_at) if file else None,
        )

    def _extensions(self, rows: Array, are_objects: bool) -> Iterator[tuple[str, ...]]:
        """For each of the rows' stacks, the extension nearest to the allocation. If Python code allocated, that is the
        one that called it. An object is returned to its callers, so one of another library may have lost it."""
        package = self._capture.package_of
        for stack in self._stacks(rows):
            if files := extensions_on(stack)[-1:]:
                callers = [one for one in extensions_on(called_by_the_user(stack)) if package(one) != package(files[0])]
                yield (*callers[:1], *files) if are_objects else tuple(files)

    def _lost(self, held_by: HeldBy) -> HeldBy:
        """Names the extension that last had the lost objects. A recycled object has the stack of an earlier one, so
        those show nothing."""
        holders, lifetimes, site = self._holders, self._lifetimes, self._finding.site
        seen = [one[-1].held_by for one in holders.sightings]
        causes = [at for at, one in enumerate(seen) if one.status == "lost" and not one.is_behind_lost]
        sites = [at for at, one in enumerate(lifetimes.blame.sites) if site and one[1:3] == site[1:3]]
        on_its_line = np.flatnonzero(np.isin(lifetimes.site, sites))
        lost = on_its_line[np.isin(holders.of_row[on_its_line], causes)]
        seen_on = Counter(self._extensions(lost[lifetimes.flags[lost] & Flag.RECYCLABLE == 0], bool(held_by.lost_type)))
        files = max(seen_on, key=seen_on.__getitem__, default=())
        if not files or (not held_by.lost_type and self._is_own_native_code(files[0])):
            return held_by
        names = [(file_name(file), self._package(file)) for file in files]
        return replace(held_by, package=" or ".join(" of ".join(dict.fromkeys(one)) for one in names))

    def _closing_line(self, held_by: HeldBy) -> Frame | None:
        """A line that makes one of the cycle's references, in the user's code if there is one."""
        stacks = self._stacks(self._rows)
        on_stacks = [frame.file for stack in stacks for frame in stack[::-1] if frame.language == "python"]
        own_files = [file for file in dict.fromkeys(on_stacks) if self._is_the_users(file)]
        found = []
        for step in (step for step in held_by.cycle if step.name):
            name = Name("reference" if step.function else "attribute", step.name, step.file, step.function or step.type)
            line = None if step.function else self._store(step.name, [*own_files, step.file], stacks, True)
            if not line and (number := self._sources.definition(name)):
                line = self._frame(step.file, number, step.function or step.type)
            found += [line] if line else []
        return max(found, key=owner, default=None)

    def complete(self, held_by: HeldBy) -> HeldBy:
        if held_by.status == "garbage":
            line = self._closing_line(held_by)
            package = self._package(line.file) if line and owner(line) != Owner.USER else None
            return replace(held_by, stored_at=line, package=package)
        return {"held": self._held, "lost": self._lost}.get(held_by.status, lambda same: same)(held_by)
