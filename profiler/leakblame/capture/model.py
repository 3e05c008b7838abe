"""A capture in memory. Times are seconds since the recording began; what has not happened is at infinity."""

from collections.abc import Callable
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
from .logged_fields import JoinedLog
from .peaks import Peaks
from .stacks import Stacks
from .steps import Steps
from .symbols.libraries import installed_package
from .watched import Watched

# `process`, `stack`, `request`, `label` and `step` are indices into the capture's tables. -1 means none, except
# that step 0 means no step.
# In a row that has a step, `request` is only one of its members.
# A row `is_in_peaks` if it was freed before its process began to exit, so that the peaks' parts count it.
# A row `follows_traffic` if it was made in a request that was discarded. It has no request, but work caused it.
ROW = np.dtype(
    [
        *[(name, "f8") for name in ("born", "died", "size")],
        ("address", "u8"),
        *[(name, "i4") for name in ("process", "stack", "request", "thread")],
        ("scale", "f4"),
        *[(name, "u1") for name in ("kind", "flags", "resident", "device")],
        ("step", "i4"),
        *[(name, "?") for name in ("is_in_peaks", "follows_traffic")],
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
"""A request from a request log. In a very long log, one record counts several requests that ended at about the same
time, and has no ID."""
EVENT = np.dtype(
    [
        ("time", "f8"),
        *[(name, "i8") for name in ("a", "b", "c")],
        *[(name, "i4") for name in ("process", "type", "stack", "request", "step")],
    ]
)


LONGEST_ID = layout.ID_BYTES - 1
"""The most bytes of a request's ID that are kept."""


def id_text(stored: bytes) -> str:
    """Decodes a stored request ID. If a long ID was cut in the middle of a character, that character is dropped."""
    text = stored.decode(errors="replace")
    return text.removesuffix("\ufffd") if len(stored) >= LONGEST_ID else text


ENDINGS = Outcome.OK, Outcome.ERROR, Outcome.ABORTED


class Counts(NamedTuple):
    """Running totals of one label's ended requests in one process. Between two times, they are interpolated
    linearly."""

    time: Array
    ok: Array
    error: Array
    aborted: Array

    @property
    def total(self) -> Array:
        return np.asarray(self.ok + self.error + self.aborted)

    @property
    def last_end(self) -> float:
        """When the last of these requests ended."""
        return float(self.time[self.total.argmax()])

    def of(self, outcome: Outcome) -> Array:
        return {Outcome.OK: self.ok, Outcome.ERROR: self.error, Outcome.ABORTED: self.aborted}[outcome]


class Gap(NamedTuple):
    """A time in which a process could not record new allocations. Its frees were still recorded."""

    start: float
    end: float
    missed_bytes: float
    """The bytes that were allocated in the gap. Some or all of them may have been freed again."""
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
    """Whether the shim was loaded into the process."""
    ended: float = inf
    exit_code: int | None = None
    signal: int | None = None
    replaced_by_exec: bool = False
    running: bool = False
    stopping: float = inf
    told_to_stop: bool = False
    growth_after_stop: float = 0.0
    """The bytes that it grew by after a stop signal, if it is unclear whether it was shutting down or still serving."""
    gaps: list[Gap] = field(default_factory=list)
    """The gaps in its recording, in order of time. Only the last one can be without an end."""
    is_shimless: bool = False
    """Whether it is known to have run without the shim. A process that is neither recorded nor shimless may be a forked
    child that had nothing to record."""
    has_own_malloc: bool = False
    has_unknown_python: bool = False
    may_walk: bool = False
    """Whether heap walks were enabled in the process."""
    walk_refusal: str | None = None
    first_request: float = inf
    last_request: float = inf
    requests: int = 0
    most_in_flight: int = 0
    """The most requests that it had in flight at once. It is 0 before format 3."""
    connections: int = 0
    """The number of connections that it accepted."""
    steps: int = 0
    continues_requests: bool = False
    """Whether most of its requests began in another process, which counts them too."""
    title: str = ""
    """The name that the process gave itself, if any."""
    interval: int = 0
    python: int = 0
    forked: bool = False
    allocator: str = ""
    damaged: bool = False
    attached: bool = False
    """Whether it was already running when the shim was loaded."""
    detached: bool = False
    """Whether it kept running after the recording ended."""
    heap_growth: float = 0.0
    """The bytes that its heap has grown by since the attach, by glibc's own count."""
    block_growth: float = 0.0
    """The number of blocks that CPython has gained since the attach, by CPython's own count."""
    counts: dict[int, Counts] = field(default_factory=dict, repr=False)

    @property
    def complete_until(self) -> float:
        """When its recording stopped for good, or infinity if it never did."""
        return self.gaps[-1].start if self.gaps and self.gaps[-1].end == inf else inf

    @property
    def name(self) -> str:
        return self.title or (self.command[0] if self.command[0] else self.executable).rpartition("/")[2][:60]

    @property
    def job(self) -> tuple[str, bool]:
        """A key that is equal for processes that may share the same traffic, such as the workers of one server."""
        return self.executable, self.continues_requests


@dataclass
class FoldedProgram:
    """The ended processes of one program, of which only counts are kept."""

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
    """A summary of what was read from a request log."""

    file: str
    requests: int
    other_lines: int
    outside_the_capture: int
    label_field: str | None
    id_field: str | None = None
    """The field by which it was joined to the capture's own requests, if it was."""
    matched: int = 0


@dataclass
class Segment:
    name: str
    device: int
    inode: int
    born: float
    creator: int = -1
    keeper: int = -1
    """The process that a heap walk found to be holding the segment, if that is not its creator. Otherwise -1."""
    stack: int = 0
    request: int = -1
    step: int = 0
    size: int = 0
    bytes: int = 0
    """The most bytes of it that were in memory at one time."""
    unlinked: float = inf
    died: float = inf
    users: set[int] = field(default_factory=set)
    """PIDs of the target that had it open or mapped at some time."""
    existed: bool = False
    """Whether it was there before the recording began."""
    outside_holders: list[int] = field(default_factory=list)
    """The PIDs of the processes that still held it after the target had ended."""


@dataclass
class Capture:
    path: Path
    manifest: Manifest
    processes: list[Process]
    rows: Array
    """The sampled blocks of all processes. In a row of shared memory, `address` is the index of its segment."""
    requests: Array
    events: Array
    labels: list[str]
    stacks: Stacks
    watched: Watched
    steps: Steps = field(default_factory=Steps)
    peaks: Peaks = field(default_factory=Peaks)
    segments: list[Segment] = field(default_factory=list)
    walks: list[HeapWalk] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    unreadable_files: list[str] = field(default_factory=list)
    folded: list[FoldedProgram] = field(default_factory=list)
    is_thinned: bool = False
    """Whether some rows were dropped, and the weights of the others raised to make up for them. Sums are still right,
    but a freed row then says little about any single moment."""
    since: float = 0.0
    until: float = inf
    """`since` and `until` bound the part of the run that is to be judged."""
    end: float = 0.0
    """The last moment about which anything is known."""
    outside_requests: Array | None = None
    """Requests from a log, for a server that marks none."""
    joined_log: JoinedLog | None = None
    """What a log says of the requests that the server marked."""
    request_log: RequestLog | None = None
    package_of: Callable[[str], str] = installed_package
    """Gives the folder of the library that a file belongs to, or an empty string."""

    def request_id(self, index: int) -> str:
        """The ID of the request at `index`. A request that came without one is named PID@START."""
        request = self.requests[index]
        given = id_text(bytes(request["id"]))
        return given or f"{self.processes[request['process']].pid}@{request['began']:.6f}"

    def process_at(self, pid: int, time: float) -> int:
        """The index of the image that had this PID at `time`, or else of the first to have it later. It is -1 if no
        image had it."""
        if not hasattr(self, "_by_pid"):
            self._by_pid: dict[int, list[int]] = {}
            for index, process in enumerate(self.processes):
                self._by_pid.setdefault(process.pid, []).append(index)
        images = self._by_pid.get(pid, [-1])
        return next((at for at in reversed(images) if at < 0 or self.processes[at].started <= time), images[0])
