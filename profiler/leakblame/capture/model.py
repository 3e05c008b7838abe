"""A capture in memory. Times are seconds since the recording began; what has not happened is at infinity."""

from dataclasses import dataclass, field
from math import inf
from pathlib import Path
from typing import NamedTuple

import numpy as np

from .format import layout
from .format.folder import Manifest
from .format.image import Array
from .format.layout import Outcome
from .heap_walks import HeapWalk
from .stacks import Stacks
from .steps import Steps
from .watched import Watched

# `process`, `stack`, `request`, `label` and `step` are indices into the capture's tables. None is -1, or step 0.
# In a row that has a step, `request` is only one of its members.
ROW = np.dtype(
    [
        *[(name, "f8") for name in ("born", "died", "size")],
        ("address", "u8"),
        *[(name, "i4") for name in ("process", "stack", "request", "thread")],
        ("scale", "f4"),
        *[(name, "u1") for name in ("kind", "flags", "resident", "device")],
        ("step", "i4"),
    ]
)
REQUEST = np.dtype(
    [
        ("began", "f8"),
        ("ended", "f8"),
        ("handle", "u8"),
        *[(name, "i4") for name in ("process", "label", "steps", "outcome")],
        ("id", "S88"),
    ]
)
LOGGED_REQUEST = np.dtype(
    [("began", "f8"), ("ended", "f8"), *[(name, "i4") for name in ("label", "outcome", "count")], ("id", "S88")]
)
"""From a request log. Of a very long one, a row counts several that ended at about one time, and has no ID."""
EVENT = np.dtype(
    [
        ("time", "f8"),
        *[(name, "i8") for name in ("a", "b", "c")],
        *[(name, "i4") for name in ("process", "type", "stack", "request", "step")],
    ]
)


LONGEST_ID = layout.ID_BYTES - 1
"""Bytes."""


def id_text(stored: bytes) -> str:
    """One that was cut inside a character loses the rest of that."""
    text = stored.decode(errors="replace")
    return text.removesuffix("\ufffd") if len(stored) >= LONGEST_ID else text


ENDINGS = Outcome.OK, Outcome.ERROR, Outcome.ABORTED


class Counts(NamedTuple):
    """Running totals of one label's ended requests in one process. They are linear in between."""

    time: Array
    ok: Array
    error: Array
    aborted: Array

    @property
    def total(self) -> Array:
        return np.asarray(self.ok + self.error + self.aborted)

    def of(self, outcome: Outcome) -> Array:
        return {Outcome.OK: self.ok, Outcome.ERROR: self.error, Outcome.ABORTED: self.aborted}[outcome]


class Gap(NamedTuple):
    """A time in which a process's frees were recorded, and nothing new."""

    start: float
    end: float
    missed_bytes: float
    """Allocated without getting a row, and perhaps freed at once."""
    cause: str


@dataclass
class Process:
    """One process image: a process that calls exec becomes another with the same PID."""

    pid: int
    ppid: int
    start_ticks: int
    command: list[str]
    executable: str
    started: float
    recorded: bool = False
    """Whether the shim was in it."""
    ended: float = inf
    exit_code: int | None = None
    signal: int | None = None
    replaced_by_exec: bool = False
    running: bool = False
    stopping: float = inf
    told_to_stop: bool = False
    growth_after_stop: float = 0.0
    """Bytes, where it is not plain whether it was shutting down or serving on."""
    gaps: list[Gap] = field(default_factory=list)
    """In order. One that never ended is the last."""
    is_shimless: bool = False
    """Otherwise one that is not recorded may be a forked child that has had nothing to record."""
    has_own_malloc: bool = False
    has_unknown_python: bool = False
    may_walk: bool = False
    """For holders."""
    walk_refusal: str | None = None
    first_request: float = inf
    last_request: float = inf
    requests: int = 0
    connections: int = 0
    """That it accepted."""
    steps: int = 0
    continues_requests: bool = False
    """Most of its requests began in another process, which counts them too."""
    title: str = ""
    """A name that it gave itself."""
    interval: int = 0
    python: int = 0
    forked: bool = False
    allocator: str = ""
    damaged: bool = False
    attached: bool = False
    """It was running before the shim came."""
    detached: bool = False
    """It ran on when the recording ended."""
    heap_growth: float = 0.0
    """Bytes since the attach, by glibc's own count."""
    block_growth: float = 0.0
    """Blocks since the attach, by CPython's."""
    counts: dict[int, Counts] = field(default_factory=dict, repr=False)

    @property
    def complete_until(self) -> float:
        """When its recording stopped for good."""
        return self.gaps[-1].start if self.gaps and self.gaps[-1].end == inf else inf

    @property
    def name(self) -> str:
        return self.title or (self.command[0] if self.command[0] else self.executable).rpartition("/")[2][:60]

    @property
    def job(self) -> tuple[str, bool]:
        """The same for processes that may divide the traffic among them."""
        return self.executable, self.continues_requests


@dataclass
class FoldedProgram:
    """Processes that have ended, and of which only counts are kept."""

    executable: str
    continues_requests: bool
    processes: int
    failed: int
    counts: dict[int, Counts]

    @property
    def requests(self) -> int:
        return round(sum(counts.total[-1] for counts in self.counts.values()))

    @property
    def job(self) -> tuple[str, bool]:
        return self.executable, self.continues_requests


class RequestLog(NamedTuple):
    """What was understood of one."""

    file: str
    requests: int
    other_lines: int
    outside_the_capture: int
    label_field: str | None


@dataclass
class Segment:
    name: str
    device: int
    inode: int
    born: float
    creator: int = -1
    keeper: int = -1
    """The process that a heap walk found to keep it, if that is another."""
    stack: int = 0
    request: int = -1
    step: int = 0
    size: int = 0
    bytes: int = 0
    """In memory, at its largest."""
    unlinked: float = inf
    died: float = inf
    users: set[int] = field(default_factory=set)
    """PIDs of the target that had it open or mapped at some time."""
    existed: bool = False
    """It was there before the recording."""
    outside_holders: list[int] = field(default_factory=list)
    """PIDs that held it when the target had ended."""


@dataclass
class Capture:
    path: Path
    manifest: Manifest
    processes: list[Process]
    rows: Array
    """A shared memory row's address is its segment's index."""
    requests: Array
    events: Array
    labels: list[str]
    stacks: Stacks
    watched: Watched
    steps: Steps = field(default_factory=Steps)
    segments: list[Segment] = field(default_factory=list)
    walks: list[HeapWalk] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    unreadable_files: list[str] = field(default_factory=list)
    folded: list[FoldedProgram] = field(default_factory=list)
    is_thinned: bool = False
    """Some rows stand for others too. Their sums are right, but a freed one says little of any single moment."""
    since: float = 0.0
    until: float = inf
    """The part of the run that is to be judged."""
    end: float = 0.0
    """The last moment that anything is known of."""
    outside_requests: Array | None = None
    """Requests from a log, for a server that marks none."""
    request_log: RequestLog | None = None

    def request_id(self, index: int) -> str:
        """One that came without an ID is named by its process and its start."""
        request = self.requests[index]
        given = id_text(bytes(request["id"]))
        return given or f"{self.processes[request['process']].pid}@{request['began']:.6f}"

    def process_at(self, pid: int, time: float) -> int:
        """The index of the image that had this PID then, or the first to have it later; else -1."""
        if not hasattr(self, "_by_pid"):
            self._by_pid: dict[int, list[int]] = {}
            for index, process in enumerate(self.processes):
                self._by_pid.setdefault(process.pid, []).append(index)
        images = self._by_pid.get(pid, [-1])
        return next((at for at in reversed(images) if at < 0 or self.processes[at].started <= time), images[0])
