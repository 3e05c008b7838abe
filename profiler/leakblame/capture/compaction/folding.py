"""Keeps a few ended processes in full, and reduces the rest to counts in folded.json. That is called folding them.

The recorder runs this too, so it must not import numpy.
"""

import contextlib
import functools
import itertools
import json
import struct
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import NamedTuple

from ..format import chunks, header, layout, older_formats
from ..format.folder import write_private
from ..format.header import Header
from ..format.layout import Table
from .spacing import slot

NAME = "folded.json"
_MOST_PROGRAMS, _MOST_LABELS, _SLICES = 50, 100, 64
"""These bound the size of folded.json: its programs, and each program's labels and slices of time."""
_OTHER_PROGRAMS, _OTHER_LABELS = "other programs", "(too many labels)"
_LONG_LIFE = 10 * 10**9
"""A process that lived for more nanoseconds than this counts as a worker, even if it served no marked request."""
_MOST_MAKERS = 500
"""The most ended processes that are kept because a shared memory segment that they made is still there. Only its
maker's file has the line and request behind a segment, and a leak of segments may have a new maker for each, so this is
far above the limit for other sorts."""
_LABEL = layout.LABEL.reader("ok", "error", "aborted", "name")
_FORMAT_1_LABEL = older_formats.FORMAT_1_LABEL.reader("ok", "error", "name")
_EVENT = layout.EVENT.reader("b", "c", "type")
_PEAK = layout.PEAK.reader("time", "height", "level", "pool", "place")
_LEAST_OF_A_PEAK = 1 / 32
"""A process that had a smaller share of a peak is not kept for the sake of it."""


class Span(NamedTuple):
    start: int
    end: int
    counts: dict[str, list[int]]
    """For each label, the number of requests that succeeded, failed and were aborted."""


@dataclass
class Program:
    executable: str
    continues_requests: bool
    processes: int = 0
    failed: int = 0
    """The number of processes that did not exit with status 0."""
    spans: list[Span] = field(default_factory=list)


def _records(path: Path, found: Header, table: Table, reader: struct.Struct) -> Iterator[tuple[int | bytes, ...]]:
    with contextlib.suppress(OSError), open(path, "rb", buffering=0) as file:
        for chunk in chunks.walk(file.fileno(), found.first_chunk):
            if chunk.table == table:
                body = chunks.body(file.fileno(), chunk)
                yield from reader.iter_unpack(body[: len(body) - len(body) % reader.size])


@dataclass(eq=False)
class Ended:
    """A process that has ended. It has one file for each program that it ran."""

    files: list[tuple[Path, Header]]
    bytes: int = 0
    made: frozenset[int] = frozenset()
    """The inodes of the shared memory segments that it created. `find_segments` fills this in."""

    @property
    def last(self) -> Header:
        return self.files[-1][1]

    @property
    def time(self) -> int:
        """When it ended. A killed process could not record that, so the time of its last request is used."""
        return max(self.last.ended, self.last.last_request, self.last.started)

    @property
    def is_a_worker(self) -> bool:
        return any(found.requests for _, found in self.files) or self.time - self.last.started > _LONG_LIFE

    @functools.cached_property
    def peaks(self) -> list[tuple[int, int, int, int, int]]:
        """The time, height, own level, pool and place of each peak in which it had a notable share."""
        found = []
        for path, one in (file for file in self.files if file[1].format >= 3):
            with contextlib.suppress(OSError), open(path, "rb", buffering=0) as file:
                for chunk in chunks.walk(file.fileno(), one.first_chunk):
                    if chunk.table == Table.PEAKS and len(body := chunks.body(file.fileno(), chunk)) >= _PEAK.size:
                        found.append(_PEAK.unpack_from(body))
        return [peak for peak in found if peak[2] > _LEAST_OF_A_PEAK * peak[1]]

    def find_segments(self) -> None:
        events = (event for path, found in self.files for event in _records(path, found, Table.EVENTS, _EVENT))
        self.made = frozenset(
            int(inode) for inode, is_new, type in events if type == layout.Event.SHM_OPENED and is_new
        )

    def spans(self) -> Iterator[Span]:
        for path, found in self.files:
            labels = _records(path, found, Table.LABELS, _FORMAT_1_LABEL if found.format == 1 else _LABEL)
            counts: dict[str, list[int]] = {}
            for *totals, name in labels:
                if any(totals):  # several labels may have one name
                    sums = counts.setdefault(header.text(bytes(name)), [0, 0, 0])
                    sums[:] = map(sum, zip(sums, [*map(int, totals), 0], strict=False))
            if counts and found.last_request:
                yield Span(found.first_request, found.last_request, counts)


def by_process(files: Iterable[tuple[Path, Header]]) -> list[Ended]:
    found = defaultdict(list)
    for path, one in sorted(files, key=lambda file: file[1].started):
        found[one.pid, one.start_ticks].append((path, one))
    return [Ended(several) for several in found.values()]


def _spread(newest_first: list[Ended], most: int) -> list[Ended]:
    """Chooses at most `most` processes spread evenly over time, and returns them oldest first.

    Time is cut into equal spans, and the oldest process of each is chosen. The spans are aligned to the clock and only
    ever double, so repeating this on an earlier choice keeps the same processes where it can.
    """
    for power in itertools.count():
        oldest_in_span = {one.time >> power: one for one in newest_first}
        if len(oldest_in_span) <= most:
            break
    return list(reversed(oldest_in_span.values()))


def _newest_and_spread(newest_first: list[Ended], each: int) -> list[Ended]:
    """Chooses `each` processes: half are the newest, and half are spread over the run. The two halves alternate in the
    result, so that some of both are kept if not all fit."""
    newest, older = newest_first[: each // 2], newest_first[each // 2 :]
    return [one for pair in itertools.zip_longest(newest, _spread(older, each // 2)) for one in pair if one]


def _at_peaks(ended: list[Ended]) -> list[Ended]:
    """The processes that had a share of a peak whose place no later one has taken, the largest first."""
    newest: dict[tuple[int, int], int] = {}
    for time, _, _, pool, place in (peak for one in ended for peak in one.peaks):
        newest[pool, place] = max(newest.get((pool, place), 0), time)
    levels = {one: max((peak[2] for peak in one.peaks if peak[0] == newest[peak[3:]]), default=0) for one in ended}
    return sorted(filter(levels.get, ended), key=lambda one: -levels[one])


def to_fold(ended: list[Ended], each: int, most_bytes: float, segments: set[int]) -> list[Ended]:
    """Returns the processes to fold, which are all those that are not chosen to be kept.

    The sorts are workers and other processes, each either failed or not. Up to `each` of every sort are kept, taking
    one of each sort in turn while they fit in `most_bytes`. Processes that created one of the inodes in `segments` are
    a fifth sort, with the higher limit `_MOST_MAKERS`, and those that had a share of a peak are a sixth. The first of
    those, and the first of the others, are kept whatever their size.
    """
    newest_first = sorted(ended, key=lambda one: -one.time)
    sorts = defaultdict(list)
    for one in newest_first:
        sorts[one.is_a_worker, one.last.exit_code != 0].append(one)
    queues = [
        sorts[True, True][:each],
        _newest_and_spread(sorts[True, False] or sorts[True, True], each),
        [one for one in newest_first if one.made & segments][:_MOST_MAKERS],
        sorts[False, True][:each],
        sorts[False, False][:each],
    ]
    at_peaks = _at_peaks(ended)[:each]
    kept, always = set[Ended](), {*at_peaks[:1], *next(filter(None, queues), [])[:1]}
    for one in itertools.chain.from_iterable(itertools.zip_longest(at_peaks, *queues)):
        if one and one not in kept and (one.bytes <= most_bytes or one in always):
            kept.add(one)
            most_bytes -= one.bytes
    return [one for one in ended if one not in kept]


def _merged(spans: list[Span]) -> list[Span]:
    start, now = min(span.start for span in spans), max(span.end for span in spans)
    labels = set(list(dict.fromkeys(label for span in spans for label in span.counts))[:_MOST_LABELS])
    by_slot: dict[tuple[int, int], Span] = {}
    for span in spans:
        place = slot(span.end, start, now, _SLICES)
        both = by_slot.get(place, Span(span.start, span.end, {}))
        for label, counts in span.counts.items():
            totals = both.counts.setdefault(label if label in labels else _OTHER_LABELS, [0, 0, 0])
            totals[:] = map(sum, zip(totals, counts, strict=True))
        by_slot[place] = Span(min(both.start, span.start), max(both.end, span.end), both.counts)
    return list(by_slot.values())


@dataclass
class Folded:
    programs: list[Program] = field(default_factory=list)
    names: list[str] = field(default_factory=list)
    """The files that were folded last. They are removed after this is saved, so they may still be there."""

    def _program(self, last: Header) -> Program:
        job = last.executable, last.continued > last.requests / 2
        jobs = [(one.executable, one.continues_requests) for one in self.programs]
        if job not in jobs and len(jobs) >= _MOST_PROGRAMS:
            job = _OTHER_PROGRAMS, False
        if job not in jobs:
            self.programs.append(Program(*job))
            return self.programs[-1]
        return self.programs[jobs.index(job)]

    def add(self, ended: list[Ended]) -> None:
        for one in ended:
            program = self._program(one.last)
            program.processes += 1
            program.failed += one.last.exit_code != 0
            program.spans += one.spans() if one.is_a_worker else ()
        for program in self.programs:
            program.spans = _merged(program.spans) if program.spans else []
        self.names = [path.name for one in ended for path, _ in one.files]

    def save(self, folder: Path) -> None:
        write_private(folder / NAME, json.dumps(asdict(self)).encode())


def _span(start: int, end: int, counts: dict[str, list[int]]) -> Span:
    return Span(int(start), int(end), {label: [int(a), int(b), int(c)] for label, (a, b, c) in counts.items()})


def load(folder: Path) -> Folded | None:
    """Reads a capture's folded.json. The result is empty if there is no such file, and None if it is damaged."""
    try:
        stored = json.loads((folder / NAME).read_bytes())
        programs = [
            Program(
                *(str(one["executable"]), bool(one["continues_requests"]), int(one["processes"]), int(one["failed"])),
                spans=[_span(*span) for span in one["spans"]],
            )
            for one in stored["programs"]
        ]
        return Folded(programs, [*map(str, stored["names"])])
    except FileNotFoundError:
        return Folded()
    except (ValueError, KeyError, TypeError, AttributeError, OverflowError, RecursionError):
        return None
