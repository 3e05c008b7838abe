"""Reads a capture's folder, finished or not, into a Capture."""

import contextlib
import time
from math import inf
from pathlib import Path

import numpy as np

from ..errors import LeakblameError
from ..sizes import format_duration
from . import counts, folder, image, journal, keepers, lifetimes, looks, segments, steps, stop_signals, watched
from .frames import ImageFrames
from .header import Kind, Notice, cause_of_gap
from .image import Array, Image, TextType
from .libraries import Libraries
from .model import EVENT, REQUEST, ROW, Capture, Event, Gap, Outcome, Process
from .stacks import Stacks
from .steps import ImageSteps
from .symbols import Symbols


def _start_ticks(pid: str) -> int | None:
    """Of a process that is running."""
    with contextlib.suppress(OSError, IndexError, ValueError):
        fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b") ")[2].split()
        return int(fields[19]) if fields[0] != b"Z" else None
    return None


class _Reader:
    def __init__(self, path: Path, name_frames: bool) -> None:
        self.name_frames = name_frames
        self.path, self.manifest = path, folder.read_manifest(path)
        self.now = (time.monotonic_ns() - self.manifest.started) / 1e9
        self.watched = watched.parse(journal.read(path), self.manifest.started)
        self.may_be_running = self.watched.finished == inf and self.manifest.boot == folder.boot_id()
        self.labels: dict[str, int] = {}
        self.label_names: dict[int, bytes] = {}
        self.outcomes: dict[bytes, int] = {}
        self.shared: list[ImageSteps] = []
        self.next_request, self.next_step = 0, 1
        self.warnings: list[str] = []
        self.unreadable_files: list[str] = []

    def seconds(self, nanoseconds: Array) -> Array:
        """0 stands for never."""
        return np.where(nanoseconds, (nanoseconds.astype(np.int64) - self.manifest.started) / 1e9, inf)

    def moment(self, nanoseconds: int) -> float:
        return (nanoseconds - self.manifest.started) / 1e9 if nanoseconds else inf

    def images(self) -> list[tuple[Process, Image]]:
        found = []
        for path in sorted((self.path / folder.PROCESSES).glob("*.lb")):
            ticks = _start_ticks(path.name.partition("-")[0]) if self.may_be_running else None
            if read := image.read(path, running=ticks is not None):
                if read.damaged:
                    self.warnings.append(f"{path.name} is cut short or damaged, so its memory is not judged.")
                    read.rows = read.rows[:0]
                found.append((self.process(read, running=ticks == read.header.start_ticks), read))
                found[-1][0].damaged = read.damaged
            elif path.stat().st_size > 1 << 16:
                self.warnings.append(f"{path.name} is damaged, and was left out.")
                self.unreadable_files.append(path.name)
        return found

    def gaps(self, read: Image) -> list[Gap]:
        events = read.events[(read.events["type"] == Event.GAP) & (read.events["a"] > 0)]
        gaps = [
            Gap(self.moment(start), self.moment(end), missed, cause_of_gap(error & 0xFFFF))
            for start, end, missed, error in events[["a", "time", "b", "c"]].tolist()
            if start <= end
        ]
        # A running process may have ended the gap since its header was read.
        if (since := self.moment(read.header.gap_since)) < inf and all(gap.start < since for gap in gaps):
            gaps.append(Gap(since, inf, inf, cause_of_gap(read.header.growth_error)))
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
            look_refusal=header.looks.refusal,
            may_look=bool(header.notices & Notice.LOOKS),
            first_request=self.moment(header.first_request),
            last_request=self.moment(header.last_request),
            requests=min(header.requests, 1 << 48),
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
                f"as {process.gaps[-1].cause}. It is judged up to then."
            )
        if ended := [gap for gap in process.gaps if gap.end < inf and gap.missed_bytes]:
            self.warnings.append(
                f"{process.name} was not recorded for {format_duration(sum(gap.end - gap.start for gap in ended))} "
                f"in all, first at {ended[0].start:.1f} s, as {ended[0].cause}. That time is left out."
            )
        if header.dropped and not header.gap_since:
            self.warnings.append(f"{process.name} had no room for {header.dropped:,} rows or requests.")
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

    def requests(self, index: int, process: Process, read: Image, shared: ImageSteps) -> Array:
        """Also gives the process its counts."""
        names = counts.names_of(read.labels, self.label_names)
        label_of = np.array([-1, *(self.labels.setdefault(name, len(self.labels)) for name in names), -1])
        raw, idle = shared.requests, shared.idle_guests()
        requests = np.zeros(len(raw), REQUEST)
        requests["process"], requests["outcome"] = index, np.minimum(raw["outcome"], Outcome.ABORTED)
        requests["outcome"][idle] = [min(self.outcomes.get(id, Outcome.OK), Outcome.ABORTED) for id in raw["id"][idle]]
        for name in ("handle", "id", "steps"):
            requests[name] = raw[name]
        requests["began"] = self.seconds(raw["began"])
        requests["ended"] = np.where(requests["outcome"], self.seconds(raw["ended"]), inf)
        requests["label"] = label_of.take(raw["label"], mode="clip")
        counts.add_uncounted(process, read.labels, raw["label"][idle], requests[idle])
        by_number = counts.over_time(process, read.labels, read.ticks, self.seconds(read.ticks["time"]))
        process.counts = {int(label_of[number]): found for number, found in by_number.items()}
        process.continues_requests = read.header.continued > process.requests / 2
        return requests

    def tables(self, index: int, process: Process, read: Image, stack_of: Array) -> tuple[Array, ...]:
        self.shared.append(shared := ImageSteps(read.requests, read.header.format))
        first_request, first_step = self.next_request, self.next_step
        self.next_request += len(shared.requests)
        self.next_step += len(shared.table)
        requests = self.requests(index, process, read, shared)
        raw = read.rows
        sound = (raw["kind"] <= max(Kind)) & (raw["scale"] >= 1) & (raw["scale"] < 1e10) & (raw["born"] > 0)
        raw = raw if sound.all() else raw[sound]
        rows, events = np.zeros(len(raw), ROW), np.zeros(len(read.events), EVENT)

        def link(table: Array, source: Array) -> Array:
            """Returns the steps."""
            request, step = shared.resolve(source["request"])
            table["process"], table["request"] = index, np.where(request >= 0, request + first_request, -1)
            table["stack"] = stack_of.take(source["stack"], mode="clip")
            return np.where(step >= 0, step + first_step, 0)

        for block in image.blocks(len(raw)):
            part, source = rows[block], raw[block]
            for name in ("size", "address", "thread", "scale", "kind", "flags", "resident", "device"):
                part[name] = source[name]
            part["born"], part["died"] = self.seconds(source["born"]), self.seconds(source["died"])
            part["step"] = link(part, source)
        for name in ("a", "b", "c", "type"):
            events[name] = read.events[name]
        events["time"] = self.seconds(read.events["time"])
        events["step"] = link(events, read.events)
        return rows, requests, events

    def read(self) -> Capture:
        images = self.images()
        self.label_names = counts.names_by_key([read.labels for _, read in images])
        self.outcomes = steps.outcomes_by_id([read.requests for _, read in images])
        processes = [process for process, _ in images]
        processes = sorted(processes + lifetimes.unrecorded(self.watched, processes), key=lambda p: p.started)
        index_of = {id(process): index for index, process in enumerate(processes)}
        symbols, stacks = Symbols(self.path, self.watched.root), Stacks()
        libraries = Libraries(self.path, self.watched.root, (word for one in processes for word in one.command))
        frames = [ImageFrames(read, symbols, libraries) for _, read in images]
        seen = [
            look
            for process, read in images
            for look in looks.read(read.path, index_of[id(process)], self.manifest.started, symbols)
        ]
        if self.name_frames:
            symbols.resolve()
        for look in seen:
            look.name_globals(symbols)
        parts: list[tuple[Array, ...]] = [(np.zeros(0, ROW), np.zeros(0, REQUEST), np.zeros(0, EVENT))]
        names = {}
        while images:
            process, read = images.pop()
            parts.append(self.tables(index_of[id(process)], process, read, frames.pop().merge_into(stacks)))
            self.warnings += [text.first for text in read.texts if text.type == TextType.WARNING]
            names.update({(t.number, t.key): t.first for t in read.texts if t.type == TextType.SEGMENT})
        rows, requests, events = (image.joined(tables, tables[0].dtype) for tables in zip(*parts, strict=True))
        del parts
        labels = list(self.labels)
        capture = Capture(self.path, self.manifest, processes, rows, requests, events, labels, stacks, self.watched)
        capture.steps = steps.joined(self.shared)
        if self.may_be_running:
            for process in processes:
                process.running = not process.detached and _start_ticks(str(process.pid)) == process.start_ticks
        lifetimes.settle(capture)
        capture.end = self.now if any(process.running for process in processes) else _last_moment(capture)
        stop_signals.settle(capture)
        capture.looks = seen
        capture.segments, shared = segments.build(capture, names)
        capture.rows = image.joined([rows, shared], ROW)
        keepers.settle(capture)
        capture.unreadable_files = self.unreadable_files
        capture.warnings = list(dict.fromkeys([*self.watched.warnings, *self.warnings, *symbols.warnings]))
        return capture


def _last_moment(capture: Capture) -> float:
    times = [capture.rows["born"], capture.rows["died"], capture.events["time"], capture.requests["began"]]
    times.append(np.array([[p.started, p.ended, p.last_request] for p in capture.processes]).ravel())
    return max(capture.watched.last, *(float(column[np.isfinite(column)].max(initial=0)) for column in times))


def read(path: Path, name_frames: bool = True) -> Capture:
    try:
        return _Reader(path, name_frames).read()
    except OSError as error:
        raise LeakblameError(f"cannot read {error.filename or path}: {error.strerror}.") from None
