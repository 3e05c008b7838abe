"""Reads a capture's folder, finished or not, into a Capture."""

import contextlib
from collections.abc import Callable, Iterator
from math import inf
from pathlib import Path

import numpy as np

from ...errors import LeakblameError
from ...linux import clock
from ...sizes import format_duration
from .. import heap_walks, peaks, steps, watched
from ..compaction import folding, journal_entries
from ..compaction.logs import Wanted
from ..format import folder, image, image_file, journal
from ..format.header import cause_of_gap
from ..format.image import Array, Image
from ..format.layout import Event, Kind, Notice, Outcome, TextType
from ..model import EVENT, REQUEST, ROW, Capture, Gap, Process
from ..scope import WHOLE, Scope
from ..stacks import Stacks
from ..steps import ImageSteps
from ..symbols.frames import ImageFrames
from ..symbols.libraries import Libraries
from ..symbols.native import Symbols
from . import (
    listing,
    process_endings,
    request_counts,
    segment_keepers,
    shared_memory,
    start_up_loops,
    stop_signals,
    time_window,
)

_LARGEST_JOURNAL = 4 << 20
_LONGEST_SILENCE = 120
"""The most seconds that a running recorder may go without writing to its journal."""


class _Reader:
    def __init__(self, path: Path, scope: Scope) -> None:
        self.scope = scope
        self.path, self.manifest = path, folder.read_manifest(path)
        self.now = (clock.now() - self.manifest.started) / 1e9
        last = journal.last_entry(path) or {"type": "", "time": self.manifest.started}
        self.may_be_running = last["type"] != "finished" and self.manifest.boot == folder.boot_id()
        length = self.moment(last["time"])
        if self.may_be_running and listing.start_ticks(self.manifest.recorder) and self.now < length + _LONGEST_SILENCE:
            length = self.now
        self.since, self.until = time_window.bounds(scope, self.manifest, length)
        self.latest = self.manifest.started + round(min(self.until, length) * 1e9)
        self.names = listing.names(path)
        folded = folding.load(path)
        self.folded = folded or folding.Folded()
        self.watched = watched.parse(self.entries(), self.manifest.started)
        self.labels: dict[str, int] = {}
        self.label_names: dict[int, bytes] = {}
        self.outcomes: dict[bytes, int] = {}
        self.shared: list[ImageSteps] = []
        self.peaks: list[peaks.Peaks] = []
        self.next_request, self.next_step = 0, 1
        self.warnings: list[str] = []
        if folded is None:
            self.warnings.append(f"{folding.NAME} is damaged, so the requests of older workers are not counted.")
        self.unreadable_files: list[str] = []

    def seconds(self, nanoseconds: Array) -> Array:
        """Converts the file's times to seconds since the recording began. A time of 0 means never, and becomes
        infinity."""
        return np.where(nanoseconds, (nanoseconds.astype(np.int64) - self.manifest.started) / 1e9, inf)

    def moment(self, nanoseconds: int) -> float:
        return (nanoseconds - self.manifest.started) / 1e9 if nanoseconds else inf

    def entries(self) -> Iterator[journal.Entry]:
        """The journal's entries, thinned if there are too many. The entries of folded processes are dropped, as those
        would otherwise look like processes that were never recorded."""
        path, is_bounded = self.path / journal.NAME, self.scope.most_rows < inf
        if is_bounded and len(self.names) > listing.MOST_FILES:
            command = next((one.get("pid") for one in journal.read(self.path) if one["type"] == "launched"), 0)
            self.names = listing.fold(self.path, self.names, self.folded, command, self.may_be_running)
        if path.exists() and (self.folded.programs or (is_bounded and path.stat().st_size > _LARGEST_JOURNAL)):
            detail = 2 if is_bounded else 64
            return journal_entries.thinned(self.path, self.manifest.started, self.latest, detail, self.names)
        return (one for one in journal.read(self.path) if self.until == inf or one["time"] <= self.latest)

    def image(self, path: Path, most_rows: float, wanted: Wanted) -> Iterator[tuple[Process, Image]]:
        ticks = listing.start_ticks(path.name.partition("-")[0]) if self.may_be_running else None
        if read := image_file.read(path, ticks is not None, self.latest, most_rows, wanted):
            if read.damaged:
                self.warnings.append(f"{path.name} is cut short or damaged, so its memory is not analysed.")
                read.rows = read.rows[:0]
            process = self.process(read, running=clock.is_same_start(ticks, read.header.start_ticks))
            process.damaged = read.damaged
            yield process, read
        elif not image_file.is_yet_to_be_written(path):
            self.warnings.append(f"{path.name} is damaged, and was left out.")
            self.unreadable_files.append(path.name)

    def images(self) -> list[tuple[Process, Image]]:
        """Reads every process's file. A file that has gone is skipped, since the recorder may have just folded it."""
        paths = [self.path / folder.PROCESSES / name for name in sorted({*self.names} - {*self.folded.names})]
        most_rows = listing.rows_for_each(paths, self.scope.most_rows)
        found: list[tuple[Process, Image]] = []
        wanted = Wanted(self.watched.inodes(), list(journal_entries.starts_by_pid(self.names)))
        for path in paths:
            with contextlib.suppress(FileNotFoundError):
                found += self.image(path, most_rows, wanted)
        return found

    def is_within(self, process: Process) -> bool:
        if self.since == 0 or process.running:
            return process.started <= self.until
        ends = (one.time for one in self.watched.endings if one.pid == process.pid and one.time >= process.started)
        return process.started <= self.until and min(process.ended, *ends, inf) >= self.since

    def gaps(self, read: Image) -> list[Gap]:
        events = read.events[(read.events["type"] == Event.GAP) & (read.events["a"] > 0)]
        is_rolling = bool(self.manifest.rolling)
        gaps = [
            Gap(self.moment(start), self.moment(end), missed, cause_of_gap(error & 0xFFFF, is_rolling))
            for start, end, missed, error in events[["a", "time", "b", "c"]].tolist()
            if start <= end
        ]
        # A running process may have ended the gap since its header was read.
        if (since := self.moment(read.header.gap_since)) < inf and all(gap.start < since for gap in gaps):
            gaps.append(Gap(since, inf, inf, cause_of_gap(read.header.growth_error, is_rolling)))
        return sorted(gaps)

    def process(self, read: Image, running: bool) -> Process:
        header = read.header
        process = Process(
            *(header.pid, header.ppid, header.start_ticks, header.command, header.executable),
            started=min(self.moment(header.started), 1e9),
            recorded=True,
            ended=self.moment(header.ended),
            exit_code=header.exit_code if header.exit_code >= 0 else None,
            running=running,
            stopping=self.moment(header.stopping),
            gaps=self.gaps(read),
            has_own_malloc=bool(header.notices & Notice.OWN_MALLOC),
            has_unknown_python=bool(header.notices & Notice.UNKNOWN_PYTHON),
            walk_refusal=header.walks.refusal,
            may_walk=bool(header.notices & Notice.WALKS),
            first_request=self.moment(header.first_request),
            last_request=self.moment(header.last_request),
            requests=min(header.requests, 1 << 48),
            most_in_flight=min(header.most_in_flight, 1 << 16),
            connections=header.connections,
            steps=min(header.steps, 1 << 48),
            interval=header.interval,
            python=header.python,
            forked=bool(header.forked),
            allocator=header.allocator,
            attached=bool(header.notices & Notice.ATTACHED),
        )
        if process.complete_until < inf:
            self.warnings.append(
                f"{process.name} could write no more after {process.complete_until:.1f} s, "
                f"as {process.gaps[-1].cause}. The report covers it only up to then."
            )
        if ended := [gap for gap in process.gaps if gap.end < inf and gap.missed_bytes]:
            self.warnings.append(
                f"{process.name} was not recorded for {format_duration(sum(gap.end - gap.start for gap in ended))} "
                f"in all, first at {ended[0].start:.1f} s, as {ended[0].cause}. That time is left out."
            )
        if header.dropped and not header.gap_since:
            self.warnings.append(
                f"{process.name} had no room for {header.dropped:,} allocations or requests, so they are missing."
            )
        if process.has_unknown_python:
            self.warnings.append(
                f"{process.name} runs a Python whose frames cannot be read (CPython 3.9–3.15 with the GIL can be). "
                "Its stacks are native only, and its small objects are seen only as whole arenas."
            )
        if header.detached:
            process.running, process.detached = False, True
        if process.has_own_malloc:
            self.warnings.append(
                f"{process.name} has its own malloc linked in, so its heap is seen only as the mappings that it takes. "
                "Link the allocator dynamically."
            )
        return process

    def requests(self, index: int, process: Process, read: Image, shared: ImageSteps, label_of: Array) -> Array:
        """Builds the table of an image's requests, and sets the counts of requests on `process`."""
        raw, idle = shared.requests, shared.idle_remote_requests()
        requests = np.zeros(len(raw), REQUEST)
        requests["process"], requests["outcome"] = index, np.minimum(raw["outcome"], Outcome.ABORTED)
        requests["outcome"][idle] = [min(self.outcomes.get(id, Outcome.OK), Outcome.ABORTED) for id in raw["id"][idle]]
        for name in ("handle", "id", "steps"):
            requests[name] = raw[name]
        requests["began"] = self.seconds(raw["began"])
        requests["ended"] = np.where(requests["outcome"], self.seconds(raw["ended"]), inf)
        requests["label"] = label_of.take(raw["label"], mode="clip")
        request_counts.add_uncounted(process, read.labels, raw["label"][idle], requests[idle])
        by_number = request_counts.over_time(process, read.labels, read.ticks, self.seconds(read.ticks["time"]))
        process.counts = request_counts.by_label(by_number, label_of)
        process.continues_requests = read.header.continued > process.requests / 2
        return requests

    def tables(
        self, index: int, process: Process, read: Image, stack_of: Callable[[Array], Array]
    ) -> tuple[Array, ...]:
        self.shared.append(shared := ImageSteps(read.requests, read.header.format))
        first_request, first_step = self.next_request, self.next_step
        self.next_request += len(shared.requests)
        self.next_step += len(shared.table)
        names = request_counts.names_of(read.labels, self.label_names)
        label_of = np.array([-1, *(self.labels.setdefault(name, len(self.labels)) for name in names), -1])
        requests = self.requests(index, process, read, shared, label_of)
        raw = read.rows
        sound = (raw["kind"] <= max(Kind)) & (raw["scale"] >= 1) & (raw["scale"] < 1e15) & (raw["born"] > 0)
        raw = raw if sound.all() else raw[sound]
        rows, events = np.zeros(len(raw), ROW), np.zeros(len(read.events), EVENT)

        def link(table: Array, source: Array) -> Array:
            """Fills in the process, request and stack of `table` from `source`, and returns the step of each record."""
            request, step = shared.resolve(source["request"])
            table["process"], table["request"] = index, np.where(request >= 0, request + first_request, -1)
            table["stack"] = stack_of(source["stack"])
            return np.where(step >= 0, step + first_step, 0)

        for block in image.blocks(len(raw)):
            part, source = rows[block], raw[block]
            for name in ("size", "address", "thread", "scale", "kind", "flags", "resident", "device"):
                part[name] = source[name]
            part["born"], part["died"] = self.seconds(source["born"]), self.seconds(source["died"])
            part["step"], part["is_in_peaks"] = link(part, source), part["died"] < process.stopping
            part["follows_traffic"] = steps.positions(shared.discarded_handles, source["request"]) >= 0
        for name in ("a", "b", "c", "type"):
            events[name] = read.events[name]
        events["time"] = self.seconds(read.events["time"])
        events["step"] = link(events, read.events)
        self.peaks.append(peaks.of_image(read, index, label_of, self.seconds, link))
        return rows, requests, events

    def read(self) -> Capture:
        images = self.images()
        everyone = [process for process, _ in images]
        everyone += process_endings.unrecorded(self.watched, everyone)
        processes = sorted(filter(self.is_within, everyone), key=lambda process: process.started)
        index_of = {id(process): index for index, process in enumerate(processes)}
        images = [(process, read) for process, read in images if id(process) in index_of]
        is_thinned = any(read.is_thinned for _, read in images)
        self.label_names = request_counts.names_by_key([read.labels for _, read in images])
        self.outcomes = steps.outcomes_by_id([read.requests for _, read in images])
        symbols, stacks = Symbols(self.path, self.watched.root), Stacks()
        libraries = Libraries(self.path, self.watched.root, (word for one in processes for word in one.command))
        frames = [ImageFrames(read, symbols, libraries) for _, read in images]
        seen = [
            walk
            for process, read in images
            for walk in heap_walks.read(read.path, index_of[id(process)], self.manifest.started, symbols)
        ]
        if self.scope.name_frames:
            symbols.resolve(self.scope.bytes_for_names)
        for walk in seen:
            walk.name_globals(symbols)
        parts: list[tuple[Array, ...]] = [(np.zeros(0, ROW), np.zeros(0, REQUEST), np.zeros(0, EVENT))]
        names = {}
        while images:
            process, read = images.pop()
            parts.append(self.tables(index_of[id(process)], process, read, frames.pop().merge_into(stacks)))
            self.warnings += [text.first for text in read.texts if text.type == TextType.WARNING]
            names.update({(t.number, t.key): t.first for t in read.texts if t.type == TextType.SEGMENT})
        rows, requests, events = (image.joined(tables, tables[0].dtype) for tables in zip(*parts, strict=True))
        del parts
        folded = [
            request_counts.of_folded(program, self.labels, self.manifest.started) for program in self.folded.programs
        ]
        labels = list(self.labels)
        capture = Capture(self.path, self.manifest, processes, rows, requests, events, labels, stacks, self.watched)
        capture.steps, capture.folded, capture.is_thinned = steps.joined(self.shared), folded, is_thinned
        capture.peaks = peaks.joined(self.peaks)
        if self.may_be_running:
            for process in processes:
                is_there = clock.is_same_start(listing.start_ticks(process.pid), process.start_ticks)
                process.running = is_there and not process.detached
        start_up_loops.settle(capture)
        if self.since or self.until < inf:
            time_window.cut(capture, self.since, self.until)
        process_endings.settle(capture)
        capture.end = self.now if any(process.running for process in processes) else _last_moment(capture)
        capture.end = min(capture.end, self.until)
        stop_signals.settle(capture)
        capture.walks, capture.package_of = seen, libraries.package_of
        capture.segments, shared = shared_memory.build(capture, names)
        capture.rows = image.joined([rows, shared], ROW)
        segment_keepers.settle(capture)
        capture.unreadable_files = self.unreadable_files
        capture.warnings = list(dict.fromkeys([*self.watched.warnings, *self.warnings, *symbols.warnings]))
        return capture


def _last_moment(capture: Capture) -> float:
    times = [capture.rows["born"], capture.rows["died"], capture.events["time"], capture.requests["began"]]
    times.append(np.array([[p.started, p.ended, p.last_request] for p in capture.processes]).ravel())
    return max(capture.watched.last, *(float(column[np.isfinite(column)].max(initial=0)) for column in times))


def read(path: Path, scope: Scope = WHOLE) -> Capture:
    try:
        return _Reader(path, scope).read()
    except OSError as error:
        raise LeakblameError(f"cannot read {error.filename or path}: {error.strerror}.") from None
