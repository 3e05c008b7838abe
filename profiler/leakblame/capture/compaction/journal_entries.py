"""Thins the journal by dropping entries. The recorder runs this too, so it must not import numpy."""

import contextlib
from collections import defaultdict, deque
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from ..format import journal
from ..format.journal import Entry
from .spacing import slot

_SLICES = {"sample": 256, "cgroup": 64, "gpu": 128, "segments": 64, "snapshot": 16}
_SLICES |= dict.fromkeys(("shares", "connections", "tmpfs"), 64) | {"private-pages": 2, "tmpfs-files": 2}
_OF_A_PROCESS = ("process", "shimless", "look", "no-look", "stuck", "mapped-files", "high-water", "ended")
_FIRST_AND_NEWEST = 32
"""This many of the first and of the newest entries are kept for each process, and for each infrequent type."""
_ENDED_WITH_NO_FILE = 16
_GONE_SEGMENTS = 1000
"""The number of removed segments whose entries are kept, newest first. They show how long segments live, but a server
that makes one for each request would fill the journal with them."""
_SECOND = 10**9
_NOTABLE_LIFE, _LATE_SIGHTING = 10 * _SECOND, 60 * _SECOND

Key = tuple[int, int]


@dataclass
class _Ends:
    """The first and the newest of a series of line numbers."""

    first: list[int] = field(default_factory=list)
    newest: deque[int] = field(default_factory=lambda: deque(maxlen=_FIRST_AND_NEWEST))

    def add(self, line: int) -> None:
        (self.first if len(self.first) < _FIRST_AND_NEWEST else self.newest).append(line)

    def __iter__(self) -> Iterator[int]:
        return iter([*self.first, *self.newest])


class _Choice:
    """Goes through the journal once, and notes the lines that are to be kept."""

    def __init__(self, start: int, now: int, detail: float, images: Mapping[int, list[int]]) -> None:
        self._start, self._now, self._detail, self._images = start, now, detail, images
        self._lines: set[int] = set()
        self._slots: dict[str, tuple[int, int]] = {}
        self._previous: dict[str, int] = {}
        self._by_type: dict[str, _Ends] = defaultdict(_Ends)
        self._living: dict[int, tuple[int, _Ends]] = {}
        self._without_file = deque[list[int]](maxlen=_ENDED_WITH_NO_FILE)
        self._shimless: set[int] = set()
        self._residencies: list[int] = []
        self._round: list[int] = []
        self._oom_kills: object = None
        self._command = 0
        self._mentions: dict[Key, list[int]] = {}
        self._mentioned_in: dict[Key, tuple[int, int]] = {}
        self._gone: deque[Key] = deque()

    def _begins_a_slot(self, type: str, time: int) -> bool:
        before, self._slots[type] = self._slots.get(type), self._slot(type, time)
        return before != self._slots[type]

    def _slot(self, type: str, time: int) -> tuple[int, int]:
        return slot(time, self._start, self._now, _SLICES[type] * self._detail)

    def _of_a_series(self, line: int, entry: Entry) -> None:
        """Keeps the first entry in each slot of time. It also keeps the entries just before and after an OOM kill,
        since the kill is inferred from those figures."""
        type, figures = entry["type"], entry.get("figures" if entry["type"] == "cgroup" else "cgroup")
        if figures and type != "snapshot" and figures["oom_kills"] != self._oom_kills:
            self._oom_kills = figures["oom_kills"]
            self._lines |= {line, *(self._previous.get(other, line) for other in ("sample", "cgroup"))}
        if type == "snapshot":
            self._round, self._residencies = [*self._residencies, line], []
        if self._begins_a_slot(type, entry["time"]):
            self._lines.update(self._round if type == "snapshot" else [line])
        self._previous[type] = line

    def _of_a_process(self, line: int, entry: Entry) -> None:
        pid, time = entry["pid"], entry["time"]
        first_seen, lines = self._living.setdefault(pid, (time, _Ends()))
        lines.add(line)
        if entry["type"] == "shimless":
            self._shimless.add(pid)
        if entry["type"] != "ended":
            return
        del self._living[pid]
        with_last_sample = [*lines, self._previous.get("sample", line)]
        has_file = any(first_seen - _LATE_SIGHTING <= started <= time for started in self._images.get(pid, ()))
        if has_file or pid == self._command:
            self._lines.update(with_last_sample)
        elif (entry["status"] or 0) & 0x7F or (pid in self._shimless and time - first_seen > _NOTABLE_LIFE):
            # Other processes without a file may have been folded. If their entries were kept, they would be counted
            # a second time, as processes that were never recorded.
            self._without_file.append(with_last_sample)
        self._shimless.discard(pid)

    def _of_segments(self, line: int, entry: Entry) -> None:
        """Keeps each segment's first mention in each slot of time, and its last mention. A removed segment is forgotten
        once `_GONE_SEGMENTS` more have been removed."""
        here = self._slot("segments", entry["time"])
        for device, inode, *_ in entry["changed"]:
            lines = self._mentions.setdefault((device, inode), [line, line])
            if self._mentioned_in.setdefault((device, inode), here) != here:
                self._mentioned_in[device, inode] = here
                lines.insert(-1, line)
            lines[-1] = line
        for device, inode in entry["gone"]:
            self._mentions.setdefault((device, inode), []).append(line)
            self._gone.append((device, inode))
        while len(self._gone) > _GONE_SEGMENTS * self._detail:
            self._mentions.pop(key := self._gone.popleft(), None)
            self._mentioned_in.pop(key, None)

    def add(self, line: int, entry: Entry) -> None:
        type = entry["type"]
        if type == "launched":
            self._command = entry["pid"]
        if type == "segments":
            self._of_segments(line, entry)
        if type == "residency":
            self._residencies.append(line)
        elif type in _SLICES:
            self._of_a_series(line, entry)
        elif type in _OF_A_PROCESS:
            self._of_a_process(line, entry)
        else:
            self._by_type[type].add(line)

    def lines(self) -> set[int]:
        living = [list(lines) for _, lines in self._living.values()]
        others = [self._round, self._residencies, list(self._previous.values()), *map(list, self._by_type.values())]
        return self._lines.union(*self._without_file, *living, *others, *self._mentions.values())

    def with_kept_segments(self, line: int, entry: Entry) -> Entry:
        kept = {
            name: [one for one in entry[name] if line in self._mentions.get((one[0], one[1]), ())]
            for name in ("changed", "gone")
        }
        return entry | kept


def starts_by_pid(names: list[str]) -> dict[int, list[int]]:
    """For each PID, the start times in the names of its files. The names have the form PID-TIME.lb."""
    starts = defaultdict(list)
    for name in names:
        with contextlib.suppress(ValueError):
            pid, started = map(int, name.removesuffix(".lb").split("-"))
            starts[pid].append(started)
    return starts


def thinned(folder: Path, start: int, now: int, detail: float, images: list[str]) -> Iterator[Entry]:
    """Yields the journal's entries that are worth keeping, up to the time `now`.

    A larger `detail` keeps more. `images` names the process files that the capture still has. The entries of a process
    that has ended and has no file are mostly dropped.
    """
    choice = _Choice(start, now, detail, starts_by_pid(images))
    with open(folder / journal.NAME, "rb") as file:
        for line, entry in enumerate(journal.entries(file)):
            if entry["time"] <= now:
                with contextlib.suppress(KeyError, TypeError, ValueError, AttributeError, OverflowError):
                    choice.add(line, entry)
        lines = choice.lines()
        file.seek(0)
        for line, entry in enumerate(journal.entries(file)):
            if line in lines:
                yield choice.with_kept_segments(line, entry) if entry["type"] == "segments" else entry
