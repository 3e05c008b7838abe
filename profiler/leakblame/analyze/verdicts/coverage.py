"""What a capture covers: which processes, which span of time and which kinds of memory.

It is worked out once. The headline, the JSON and `check` all follow from it, and none gives an all-clear beside a
blind spot.
"""

import signal
from collections.abc import Iterator
from dataclasses import dataclass
from math import inf
from typing import Literal

import numpy as np

from ...capture.format.layout import Event, Kind
from ...capture.model import Capture, Process
from ...sizes import MIB
from ..evidence import Unseen
from ..finding import Finding
from ..growth.measure.along import LEAST_REQUESTS, LEAST_SECONDS
from ..stats.model import SMALLEST_LEAK
from ..tables import endings
from ..tables.lifetimes import ON_THE_GPU
from ..tables.serving import Serving

Reason = Literal["crashed", "stopped", "gap", "damaged", "unrecorded", "unexplained", "short"]
What = Literal[
    "process", "file", "room", "watch", "any-heap", "heap", "python", "children", "folded", "after-stop", "run"
]

_SAMPLES_TO_SEE = 16
"""An all-clear covers leaks of at least this many sampling intervals. A leak of that size gets too few samples to be
shown, as a leak or as undecided, less than once in 1,000."""
_NEGLIGIBLE_GAPS = 0.01
"""Gaps that total at most this share of the run are too short to change a verdict."""
_MAJOR_SHARE = 0.25
"""An unrecorded process with this share of the tree's anonymous memory is a blind spot. A smaller one that serves no
requests is listed, but is a blind spot only if it grows."""
_SMALLEST_SERVER = MIB
"""In a tree that holds less than this, every process counts as major. The largest may be just a wrapper shell."""
_CRASH_LOOP = 3
"""This many dead workers, before the server has served enough requests, show that it keeps crashing at start-up."""
_LEAST_UNRECORDED_GROWTH = MIB
"""An unrecorded process is growing if it gains over this much in the later half of its life, which is after
start-up."""
_WATCHERS_PAUSE = 12
"""The longest silence of a working watcher, in seconds: it writes a sample at least every ten."""
_ASKED_TO_END = (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGKILL, signal.SIGPIPE, signal.SIGTERM)
_UNWATCHED_PARTS = 10
"""The watcher's absence at the end is a blind spot only if it lasted longer than the run divided by this."""
_SMALL_BLOCK_SCALE = 4
"""A row that stands for more blocks than this is of a small block, so its weight is about the sampling interval."""
_ROWS_FOR_AN_INTERVAL = 10
"""The fewest such rows from which the interval is estimated."""


@dataclass(frozen=True)
class BlindSpot:
    reason: Reason
    what: What
    pid: int | None = None
    process: Process | None = None
    seconds: float = 0.0
    """When the blind spot began, or for a gap how long it took."""
    count: float = 0
    """Requests served before a crash, or bytes that nothing explains."""
    file: str = ""


@dataclass(frozen=True)
class Coverage:
    pids: list[int]
    unrecorded_pids: list[int]
    start: float
    end: float
    seconds: float
    """The length of the whole run."""
    kinds: list[str]
    smallest_leak: float | None
    """The least total that a leak needed to be seen; None if none could have been."""
    blind_spots: list[BlindSpot]
    smallest_tensor_leak: float | None
    """The same as `smallest_leak` for tensors on a GPU, which are sampled separately. None if there are none."""
    unexplained: float = 0.0
    """The part of the rise that no finding explains. A leak of that size could hide in it."""

    @property
    def quoted(self) -> float | None:
        """The size that an all-clear quotes."""
        return self.smallest_leak and max(self.smallest_leak, self.unexplained)


def _in(process: Process, reason: Reason, what: What = "process", seconds: float = 0, count: float = 0) -> BlindSpot:
    return BlindSpot(reason, what, process.pid, process, seconds, count)


def _crashed(process: Process) -> bool:
    if process.told_to_stop or not endings.is_over(process):
        return False
    if process.signal:
        return process.signal not in _ASKED_TO_END
    return bool(process.exit_code) and (process.exit_code or 0) - 128 not in _ASKED_TO_END


class _Survey:
    def __init__(self, capture: Capture, serving: Serving, findings: list[Finding], served: int) -> None:
        self._capture, self._serving, self._findings, self._served = capture, serving, findings, served
        everyone = list(enumerate(capture.processes))
        self._lasting = [(at, one) for at, one in everyone if serving.lasting[at] and not one.replaced_by_exec]
        self._span = max(serving.tree_end, 1e-3)
        samples = capture.watched.samples
        self._resident = dict(samples[samples["time"] <= serving.tree_end][["pid", "anonymous"]].tolist())
        self._all_resident = sum(self._resident.get(one.pid, 0) for _, one in self._lasting)

    def _is_major(self, process: Process) -> bool:
        if process.requests or self._all_resident < _SMALLEST_SERVER:
            return True
        return bool(self._resident.get(process.pid, 0) >= _MAJOR_SHARE * self._all_resident)

    def _grows_unrecorded(self, process: Process) -> bool:
        """Whether a process that is not recorded grew in the second half of its life.
        A forked child with no file is either idle or was unable to make one."""
        if process.recorded:
            return False
        samples = self._capture.watched.samples
        samples = samples[(samples["pid"] == process.pid) & (samples["time"] <= self._serving.tree_end)]
        later = samples["anonymous"][len(samples) // 2 :]
        return len(later) > 1 and bool(later.max() - later[0] > _LEAST_UNRECORDED_GROWTH)

    def _lacks_its_heap(self, process: Process) -> bool:
        return process.is_shimless or process.has_own_malloc or self._grows_unrecorded(process)

    def _smallest_leak(self) -> float | None:
        processes, served = self._capture.processes, self._served
        if not any(one.recorded for one in processes) or (
            served < LEAST_REQUESTS and self._serving.tree_stop - self._capture.since < LEAST_SECONDS
        ):
            return None
        rows = self._capture.rows[:: len(self._capture.rows) // 100_000 + 1]
        busy = [at for at, one in enumerate(processes) if one.requests or not served]
        is_small = (rows["kind"] <= Kind.PYTHON) & (rows["scale"] > _SMALL_BLOCK_SCALE)
        rows = rows[is_small & np.isin(rows["process"], busy)]
        rows = rows[rows["born"] >= self._serving.ready[rows["process"]]]
        if self._capture.is_thinned:  # a leak's blocks were not thinned with the freed ones
            rows = rows[rows["died"] > np.minimum(self._serving.last, self._serving.holding)[rows["process"]]]
        interval: float = max((processes[at].interval for at in busy), default=0)
        if len(rows) >= _ROWS_FOR_AN_INTERVAL:
            interval = max(interval, float(np.median(rows["size"] * rows["scale"])))
        return max(SMALLEST_LEAK, _SAMPLES_TO_SEE * interval)

    def _crash_at_start_up(self) -> Iterator[BlindSpot]:
        capture = self._capture
        if self._served >= LEAST_REQUESTS or capture.since:
            return
        # The command may be a wrapper, or a supervisor whose workers keep dying. A helper that fails is neither.
        dead_workers = {one.pid for one in self._findings if one.verdict == "worker-died"}
        for process in capture.processes:
            is_the_server = process.ended - process.started >= self._span / 2 and (
                process.ended >= self._span - 1 or process.pid in dead_workers
            )
            keeps_dying = process.pid in dead_workers and len(dead_workers) >= _CRASH_LOOP
            is_suspect = process.pid == capture.watched.command_pid or is_the_server or keeps_dying
            if is_suspect and process.ended < endings.LONGEST_START and _crashed(process):
                yield _in(process, "crashed", seconds=process.ended, count=self._served)
                return

    def _missing_time(self, smallest_leak: float) -> Iterator[BlindSpot]:
        for at, process in self._lasting:
            end = self._serving.end[at]
            gaps = [gap for gap in process.gaps if gap.end < inf and gap.start < end]
            seconds = sum(gap.end - gap.start for gap in gaps)
            if process.complete_until < end:
                yield _in(process, "stopped", seconds=process.complete_until)
            elif seconds > _NEGLIGIBLE_GAPS * self._span and sum(gap.missed_bytes for gap in gaps) >= smallest_leak:
                yield _in(process, "gap", seconds=seconds)
        for process in self._capture.processes:
            if process.damaged:
                yield _in(process, "damaged")
        if self._capture.unreadable_files:
            yield BlindSpot("damaged", "file", file=self._capture.unreadable_files[0])

    def _missing_watch(self) -> Iterator[BlindSpot]:
        watched = self._capture.watched
        if watched.no_room < self._span and not any(one.complete_until < inf for _, one in self._lasting):
            yield BlindSpot("stopped", "room", seconds=watched.no_room)
        last_watched = watched.full
        if watched.held_up or (watched.command_pid and watched.finished == inf):
            last_watched = min(
                last_watched, max(watched.samples["time"].max(initial=0), watched.cgroup["time"].max(initial=0))
            )
        if self._span - last_watched > max(_WATCHERS_PAUSE, self._span / _UNWATCHED_PARTS):
            yield BlindSpot("stopped", "watch", seconds=last_watched)

    def _missing_processes(self) -> Iterator[BlindSpot]:
        if not any(one.recorded for one in self._capture.processes):
            yield BlindSpot("unrecorded", "any-heap")
            return
        for _, process in self._lasting:
            if not self._is_major(process) and not self._grows_unrecorded(process):
                continue
            if self._lacks_its_heap(process):
                yield _in(process, "unrecorded", "heap")
            elif process.has_unknown_python:
                yield _in(process, "unrecorded", "python")
        if self._capture.watched.left_out and not self._served:
            yield BlindSpot("unrecorded", "children")
        folded = max((program.requests for program in self._capture.folded), default=0)
        if folded >= LEAST_REQUESTS > self._served - folded:
            yield BlindSpot("unrecorded", "folded")

    def _unexplained(self) -> Iterator[BlindSpot]:
        for _, process in self._lasting:
            if process.growth_after_stop:
                yield _in(process, "unexplained", "after-stop", count=process.growth_after_stop)
        for finding in self._findings:
            if finding.reason == "unseen":
                is_of_the_tree = isinstance(finding.evidence, Unseen) and finding.evidence.where == "tree"
                yield BlindSpot("unexplained", "run" if is_of_the_tree else "process", finding.pid, count=finding.bytes)

    def _kinds(self, recorded: list[Process]) -> list[str]:
        capture = self._capture
        has_python = any(one.python and not one.has_unknown_python for one in recorded)
        is_seen = {
            "heap": bool(recorded),
            "python": has_python,
            "mmap": bool(recorded),
            "shm": capture.manifest.mode != "memray",
            "pinned": (capture.rows["kind"] == Kind.PINNED).any(),
            "device": np.isin(capture.rows["kind"], ON_THE_GPU).any(),
            "jvm": len(capture.watched.jvm) > 0,
        }
        return [kind for kind, seen in is_seen.items() if seen]

    def _smallest_tensor_leak(self, unseen: float) -> float | None:
        readings = self._capture.events[self._capture.events["type"] == Event.CACHE]
        while_serving = readings[readings["time"] >= self._serving.ready[readings["process"]]]
        intervals = (while_serving if len(while_serving) else readings)["a"] >> 8
        return max(SMALLEST_LEAK, _SAMPLES_TO_SEE * float(np.median(intervals)), unseen) if len(readings) else None

    def coverage(self, unseen: float, unseen_tensors: float) -> Coverage:
        smallest, serving = self._smallest_leak(), self._serving
        spots = [
            *self._crash_at_start_up(),
            *self._missing_time(smallest or SMALLEST_LEAK),
            *self._missing_watch(),
            *self._missing_processes(),
            *self._unexplained(),
        ]
        if smallest is None and not spots:
            spots.append(BlindSpot("short", "run"))
        smallest = smallest and max(smallest, unseen)
        processes = [one for _, one in self._lasting]
        unrecorded = [one.pid for one in processes if self._lacks_its_heap(one) or one.damaged]
        recorded = [one for one in processes if one.recorded and one.pid not in unrecorded]
        start = serving.tree_first if serving.tree_first < serving.tree_stop else self._capture.since
        pids = [one.pid for one in processes if one.pid not in unrecorded]
        unrecorded += self._capture.watched.left_out
        kinds, of_tensors = self._kinds(recorded), self._smallest_tensor_leak(unseen_tensors)
        return Coverage(pids, unrecorded, start, serving.tree_stop, self._span, kinds, smallest, spots, of_tensors)


def survey(capture: Capture, serving: Serving, findings: list[Finding], served: int, *unseen: float) -> Coverage:
    """Works out what the capture covers, and its blind spots.

    `unseen` has two values from `growth.most_unseen`: one for all lines but those of GPU tensors, and one for those.
    """
    return _Survey(capture, serving, findings, served).coverage(*unseen)
