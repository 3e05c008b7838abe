"""The recorder's journal, sorted into tables."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from math import inf, nan
from typing import Any, NamedTuple

import numpy as np

from .format.image import Array
from .format.journal import Entry
from .format.layout import WalkState
from .stacks import Frame
from .symbols.libraries import installed_package


def _floats(*names: str) -> np.dtype[Any]:
    return np.dtype([(name, "f8") for name in names])


SAMPLE = _floats(
    *("time", "pid", "anonymous", "file", "shared", "swap", "page_tables", "threads", "descriptors"),
    *("heap", "python", "mmap", "cpu"),
)
"""One process's figures at one time. `cpu` is its CPU time so far in clock ticks, or NaN in format 1."""
_FIGURES_IN_FORMAT_1 = 11
CGROUP = _floats(
    "time", "limit", "use", "page_cache", "shared", "kernel", "oom_kills", "ooms", "high", "throttles", "peak"
)
"""The cgroup's figures at one time. `ooms` counts the times that it ran out of memory at its own limit. A figure that
is not set or not known is NaN."""
JVM = _floats("time", "pid", "used", "committed", "old", "young_collections", "old_collections", "zgc_maximum")
SHM_FILL = _floats("time", "used", "size")
GPU = _floats("time", "device", "pid", "used", "total")
SHARE = _floats("time", "pid", "parent", "anonymous", "proportional")
"""The anonymous RSS and PSS of a forked process, or of its parent. `parent` is 0 unless it is forked itself."""
CONNECTIONS = _floats("time", "pid", "connections", "descriptors")
TMPFS = _floats("time", "device", "used", "size", "files")
HIGH_WATER = _floats("time", "pid", "bytes")
"""A process's VmHWM without its file pages, when that was found to have risen above its RSS."""
CELL = _floats("start", "length", "share")
PIECE = np.dtype([("role", "U6"), ("start", "f8"), ("length", "f8"), ("bytes", "f8"), ("share", "f8")])


_NO_ANSWER = {WalkState.CALLED_OFF: "near-limit", WalkState.UNSUPPORTED: "old-kernel"}


def unused_bytes(samples: Array) -> Array:
    """Anonymous memory that is neither live heap nor Python objects."""
    return np.asarray(samples["anonymous"] - samples["heap"] - samples["python"])


class Residency(NamedTuple):
    """One process's proportional share of the memory that it has mapped."""

    time: float
    pid: int
    pss: float
    files: float
    data: float
    own: float
    page_tables: float
    heap: float
    """The heap's live bytes by the shim's count, including short-lived blocks that have no row."""
    jvm: float
    most_own: float
    """An upper bound on how many bytes of the pieces with the role `own` belong to the shim."""
    lazy: float
    """The bytes that were freed with MADV_FREE, and are still resident."""
    began: float
    """When the reading of its pages began. It ended at `time`."""
    pieces: Array

    def anonymous(self) -> tuple[float, float]:
        """The RSS and the PSS of its anonymous memory. Libraries' data is taken to be shared as much as the rest."""
        private = self.pieces[self.pieces["role"] != "shared"]
        proportional, resident = private["bytes"].sum(), (private["bytes"] / np.maximum(private["share"], 0.001)).sum()
        return resident + self.data * resident / max(proportional, 1), proportional + self.data


class WrittenFile(NamedTuple):
    pid: int
    inode: int
    size: int
    on_tmpfs: int


class Snapshot(NamedTuple):
    time: float
    processes: list[Residency]
    cgroup: Any
    """A CGROUP record, or None."""
    others: int
    """How many processes in the cgroup are not the target's."""
    recorder: float
    files: dict[str, WrittenFile]
    gained: float
    """The anonymous bytes that the processes gained between the readings of their pages and that of the cgroup."""


class PrivatePages(NamedTuple):
    """Where a forked process had pages that no other process maps."""

    time: float
    pid: int
    cells: Array


class MappedFiles(NamedTuple):
    time: float
    pid: int
    resident: dict[str, float]


class NewFiles(NamedTuple):
    """Some of the files on a tmpfs that had been written while recording, by any process."""

    time: float
    device: int
    mount: str
    sizes: dict[int, float]
    """By inode."""


class Sighting(NamedTuple):
    time: float
    pid: int
    ppid: int
    start_ticks: int
    name: str
    title: str = ""


class Ending(NamedTuple):
    time: float
    pid: int
    status: int | None


class StopSignal(NamedTuple):
    time: float
    number: int
    """The signal's number, or 0 for a detach."""


class SegmentState(NamedTuple):
    device: int
    inode: int
    name: str
    size: int
    bytes: int
    linked: bool
    holders: list[int]
    existed: bool


class Scan(NamedTuple):
    time: float
    changed: list[SegmentState]
    gone: list[tuple[int, int]]
    final: bool


class Stuck(NamedTuple):
    time: float
    pid: int
    handle: int
    usual: float
    threads: list[list[Frame]]


@dataclass
class Watched:
    samples: Array = field(default_factory=lambda: np.zeros(0, SAMPLE))
    cgroup: Array = field(default_factory=lambda: np.zeros(0, CGROUP))
    jvm: Array = field(default_factory=lambda: np.zeros(0, JVM))
    shm_fill: Array = field(default_factory=lambda: np.zeros(0, SHM_FILL))
    gpu: Array = field(default_factory=lambda: np.zeros(0, GPU))
    """NVML's figures over time. A PID of 0 is the whole device."""
    gpu_uuids: list[str] = field(default_factory=list)
    shares: Array = field(default_factory=lambda: np.zeros(0, SHARE))
    connections: Array = field(default_factory=lambda: np.zeros(0, CONNECTIONS))
    tmpfs: Array = field(default_factory=lambda: np.zeros(0, TMPFS))
    high_water: Array = field(default_factory=lambda: np.zeros(0, HIGH_WATER))
    private_pages: list[PrivatePages] = field(default_factory=list)
    mapped_files: list[MappedFiles] = field(default_factory=list)
    new_files: list[NewFiles] = field(default_factory=list)
    machine_bytes: float = inf
    """The machine's memory, with its swap."""
    snapshots: list[Snapshot] = field(default_factory=list)
    sightings: list[Sighting] = field(default_factory=list)
    endings: list[Ending] = field(default_factory=list)
    scans: list[Scan] = field(default_factory=list)
    stuck: list[Stuck] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    command_pid: int = 0
    root: str = ""
    segments_before: tuple[int, int] = (0, 0)
    stop_signals: list[StopSignal] = field(default_factory=list)
    stopping: float = inf
    """The time of the first stop signal that made the whole server shut down. `stop_signals.settle` sets it."""
    shimless: list[tuple[float, int]] = field(default_factory=list)
    """The time and PID of each process that was found to be running a program without the shim."""
    left_out: list[int] = field(default_factory=list)
    """The children of a process that was attached to without --tree."""
    server_ended: float = inf
    """When the command ended in a way that ends the run, even if some of its processes kept running."""
    left_behind: list[int] = field(default_factory=list)
    """The PIDs of the command's descendants that were still running when the recorder exited."""
    no_walks: dict[int, str] = field(default_factory=dict)
    """For each PID, the last reason why a heap walk was skipped or gave no answer."""
    no_room: float = inf
    """The time after which no new process could be recorded."""
    finished: float = inf
    held_up: bool = False
    full: float = inf
    """When the journal ran out of room. After that, only the entries about the end of the run were written."""
    last: float = 0.0

    @property
    def limit(self) -> float | None:
        """The cgroup's memory limit, as last read."""
        return float(self.cgroup["limit"][-1]) if len(self.cgroup) and self.cgroup["limit"][-1] > 0 else None

    @property
    def detach(self) -> float:
        """When the recorder began to detach, or infinity."""
        return next((sent.time for sent in self.stop_signals if not sent.number), inf)

    def inodes(self) -> list[int]:
        """The inodes of the segments that the watcher's scans mention."""
        return list({state.inode for scan in self.scans for state in scan.changed if 0 <= state.inode < 1 << 64})


def _cgroup(time: float, figures: Entry) -> tuple[float, ...]:
    return time, *(nan if figures.get(name) is None else float(figures[name]) for name in (CGROUP.names or ())[1:])


class _Parser:
    def __init__(self, origin: int) -> None:
        self.origin, self.watched = origin, Watched()
        self.tables: dict[str, list[tuple[float, ...]]] = defaultdict(list)
        self.round: list[Residency] = []

    def _record(self, table: str, *values: Any) -> None:
        if len(values) == len(getattr(self.watched, table).dtype):
            self.tables[table].append(tuple(map(float, values)))

    def sample(self, time: float, entry: Entry) -> None:
        for figures in entry["processes"]:
            whole = [*figures, nan] if len(figures) == _FIGURES_IN_FORMAT_1 else figures
            self._record("samples", time, *whole)
        if entry["cgroup"]:
            self._record("cgroup", *_cgroup(time, entry["cgroup"]))
        self._record("shm_fill", time, *entry["shm"] or ())
        for pid, heap in entry["jvm"].items():
            self._record("jvm", time, pid, *(heap.get(name, 0) for name in (JVM.names or ())[2:]))

    def snapshot(self, time: float, entry: Entry) -> None:
        cgroup = np.array([_cgroup(time, entry["cgroup"])], CGROUP)[0] if entry["cgroup"] else None
        files = {path: WrittenFile(*map(int, figures)) for path, figures in entry["files"].items()}
        processes, self.round = self.round, []
        if processes:
            others, recorder, gained = int(entry["others"]), float(entry["recorder"]), float(entry.get("gained", 0))
            self.watched.snapshots.append(Snapshot(time, processes, cgroup, others, recorder, files, gained))

    def add(self, entry: Entry) -> None:
        watched, time = self.watched, (entry["time"] - self.origin) / 1e9
        match entry["type"]:
            case "sample":
                self.sample(time, entry)
            case "cgroup":
                self._record("cgroup", *_cgroup(time, entry["figures"]))
            case "shares" | "connections" | "tmpfs":
                for figures in entry["mounts" if entry["type"] == "tmpfs" else "processes"]:
                    self._record(entry["type"], time, *figures)
            case "private-pages":
                cells = np.array([*map(tuple, entry["cells"])], CELL)
                watched.private_pages.append(PrivatePages(time, int(entry["pid"]), cells))
            case "mapped-files":
                resident = {path: float(size) for path, size in entry["files"].items()}
                watched.mapped_files.append(MappedFiles(time, int(entry["pid"]), resident))
            case "tmpfs-files":
                sizes = {int(inode): float(size) for inode, size in entry["files"]}
                watched.new_files.append(NewFiles(time, int(entry["device"]), str(entry["mount"]), sizes))
            case "high-water":
                self._record("high_water", time, entry["pid"], entry["bytes"])
            case "machine":
                watched.machine_bytes = float(entry["bytes"]) or inf
            case "held-up":
                watched.held_up = True
                watched.warnings.append("The recorder was held up, and did not measure memory at the end of the run.")
            case "gpu":
                watched.gpu_uuids = [*map(str, entry.get("uuids", ()))]
                for figures in entry["figures"]:
                    self._record("gpu", time, *figures)
            case "residency":
                totals = [float(entry[name]) for name in ("pss", "files", "data", "own", "page_tables", "heap")]
                totals += [float(entry.get("jvm", 0)), float(entry.get("most_own", inf)), float(entry.get("lazy", 0))]
                pieces = np.array([tuple(piece) for piece in entry["pieces"]], PIECE)
                began = (entry["began"] - self.origin) / 1e9 if "began" in entry else time
                self.round.append(Residency._make((time, int(entry["pid"]), *totals, began, pieces)))
            case "snapshot":
                self.snapshot(time, entry)
            case "process":
                numbers = (int(entry[name]) for name in ("pid", "ppid", "ticks"))
                watched.sightings.append(
                    Sighting._make((time, *numbers, str(entry["name"]), str(entry.get("title", ""))))
                )
            case "ended":
                status = None if entry["status"] is None else int(entry["status"])
                watched.endings.append(Ending(time, int(entry["pid"]), status))
            case "segments":
                changed = [
                    SegmentState(
                        int(dev), int(ino), str(name), int(size), int(held), bool(linked), [*map(int, pids)], bool(old)
                    )
                    for dev, ino, name, size, held, linked, pids, old in entry["changed"]
                ]
                watched.scans.append(Scan(time, changed, [(int(d), int(i)) for d, i in entry["gone"]], entry["final"]))
                if entry["partial"]:
                    watched.warnings.append("There were too many shared memory segments to follow them all.")
            case "segments-before":
                watched.segments_before = int(entry["count"]), int(entry["bytes"])
            case "stuck":
                threads = [
                    [Frame(str(n), str(f), int(at), "python", installed_package(str(f))) for n, f, at in one]
                    for one in entry["threads"]
                ]
                watched.stuck.append(
                    Stuck(time, int(entry["pid"]), int(entry["handle"]), entry["usual"] / 1e9, threads)
                )
            case "launched":
                watched.command_pid, watched.root = int(entry["pid"]), str(entry.get("root", ""))
            case "unseen":
                watched.warnings.append(f"The heap of {entry['program']} was not seen: {entry['reason']}.")
            case "warning":
                watched.warnings.append(str(entry["text"]))
            case "full":
                watched.full = time
                watched.warnings.append(
                    f"The capture had no more room for memory totals after {time:.0f} s. The breakdown ends there."
                )
            case "stopping":
                watched.stop_signals.append(StopSignal((entry["arrived"] - self.origin) / 1e9, int(entry["signal"])))
            case "shimless":
                watched.shimless.append((time, int(entry["pid"])))
            case "left-out":
                watched.left_out = [*map(int, entry["pids"])]
            case "server-ended":
                watched.server_ended = time
            case "left-behind":
                watched.left_behind = [*map(int, entry["pids"])]
            case "no-look":
                watched.no_walks[int(entry["pid"])] = str(entry["reason"])
            case "look" if entry["state"] != WalkState.DONE:
                watched.no_walks[int(entry["pid"])] = _NO_ANSWER.get(entry["state"], "failed")
            case "no-room":
                watched.no_room = time
            case "finished":
                watched.finished = time
        watched.last = max(watched.last, time)


def parse(entries: Iterable[Entry], origin: int) -> Watched:
    parser = _Parser(origin)
    for entry in entries:
        try:
            parser.add(entry)
        except (KeyError, TypeError, ValueError, AttributeError, OverflowError):
            parser.watched.warnings.append("Some of the recorder's journal is damaged, and was left out.")
    for name, records in parser.tables.items():
        setattr(parser.watched, name, np.array(records, getattr(parser.watched, name).dtype))
    return parser.watched
