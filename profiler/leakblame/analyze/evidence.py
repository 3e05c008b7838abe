"""What each kind of finding knows beyond the fields that all share. Times are seconds into the run."""

from dataclasses import dataclass
from typing import Literal

from ..capture.model import Process
from ..capture.stacks import Frame
from ..capture.symbols.python_definitions import Name


@dataclass(frozen=True)
class Cycles:
    """Of loading and unloading."""

    count: int
    bytes_each: float


@dataclass(frozen=True)
class TimeLeft:
    seconds: float
    bound: Literal["limit", "high", "shm", "gpu"]
    bound_bytes: float


@dataclass(frozen=True, kw_only=True)
class HeldBy:
    """What a heap walk found to keep a finding's blocks."""

    status: Literal["held", "garbage", "lost", "unknown"]
    path: str | None = None
    container: str | None = None
    items: int | None = None
    max_items: int | None = None
    has_growing_items: bool = False
    has_shared_items: bool = False
    """With either of these two, its limit may bound nothing."""
    is_weak: bool = False
    names: tuple[Name, ...] = ()
    """Where it may be defined, the likeliest first."""
    insides: tuple[str, ...] = ()
    """The commonest ways from one of its items to a block."""
    library: str | None = None
    """The file of the native global that the path starts from."""
    lost_type: str | None = None
    """Of the Python objects that have a reference too many."""
    is_behind_lost: bool = False
    """The blocks are not those objects, but what they refer to."""
    is_collector_off: bool = False
    reason: str | None = None
    """Why it is unknown."""


@dataclass(frozen=True)
class FullSize:
    """What a cache with a declared limit will hold."""

    bytes: float
    limit: float | None = None
    """The memory limit, if that would be passed."""


@dataclass(frozen=True)
class LabelRate:
    """Bytes for each request with this label, and for each of those with each outcome."""

    label: str
    per_request: float
    low: float
    high: float
    outcome: str | None
    """The only one that leaves memory, if that is so."""
    by_outcome: tuple[tuple[str, float], ...]
    """Empty unless they differ."""


@dataclass(frozen=True)
class OpenRequests:
    count: int
    oldest_seconds: float
    median_seconds: float


@dataclass(frozen=True, kw_only=True)
class Growth:
    """A line's blocks, by the model."""

    case: int | None = None
    """Its place among the analysis's cases."""
    started_at: float = 0.0
    """When the run began, in seconds since 1970."""
    since: float | None = None
    """When it began to grow at this rate, or was full. None if it has grown so all along."""
    bursts: tuple[tuple[float, float], ...] = ()
    seconds_seen: float = 0.0
    longest_life: float = 0.0
    """Seconds. Younger blocks were not judged, as others of the line lived that long."""
    rates: tuple[LabelRate, ...] = ()
    requests_with_outcome: int | None = None
    open_requests: OpenRequests | None = None
    segments: tuple[str, ...] = ()
    blocks: (
        Literal[
            "container", "larger-blocks", "recycled", "lost-and-recycled", "segments", "region", "tensors", "pool-steps"
        ]
        | None
    ) = None
    """What its rows are, where that changes what can be said of them."""
    full_size: FullSize | None = None
    also_kept: tuple[tuple[str, float], ...] = ()
    """Bytes of other kinds, or descriptors, that have the same holder."""
    untouched: float = 0.0
    """Address space that was reserved and never used."""
    is_exact: bool = False
    had_no_full_collection: bool = False
    may_be_turnover: bool = False
    """After an attach, the process's totals varied too much to confirm that it grew."""


@dataclass(frozen=True, kw_only=True)
class Handles:
    """Threads or descriptors whose count keeps rising."""

    process: Process
    first: int
    last: int
    per_request: float | None
    per_second: float


@dataclass(frozen=True, kw_only=True)
class Death:
    process: Process
    oom_killed: bool | None
    killer: Process | None
    heir: Process | None
    in_flight: int
    segments: tuple[str, ...]
    segment_bytes: int
    shown_of: tuple[int, int] | None = None
    """On the first, when there were too many deaths to show."""


@dataclass(frozen=True, kw_only=True)
class Stuck:
    seconds: float
    usual_seconds: float
    threads: tuple[tuple[Frame, ...], ...]


@dataclass(frozen=True, kw_only=True)
class Kill:
    process: Process
    time: float
    limit: float | None
    at_own_limit: bool
    use: float
    least_limit: int
    cause_bytes: float
    """What the leak or the request had taken."""
    is_inferred: bool
    last_allocation: Literal["in-flight", "done"] | None


@dataclass(frozen=True, kw_only=True)
class GpuFull:
    """Bytes are as they were at the first failure."""

    process: Process
    device: int
    time: float
    times: int
    total: float | None
    free: float | None
    in_use: float
    cached: float
    others: float
    """In other processes."""
    others_are_ours: bool
    leaked: float
    by_request: float
    """What the failing request held and asked for."""


@dataclass(frozen=True, kw_only=True)
class Throttling:
    high: float
    since: float
    by_leak: bool


@dataclass(frozen=True, kw_only=True)
class JvmHeap:
    state: Literal["level", "rising", "unknown"]
    used: float
    committed: float
    old: float
    lowest_old: float
    """In its last stretch."""
    collections: int


@dataclass(frozen=True)
class Logs:
    paths: tuple[str, ...]


@dataclass(frozen=True, kw_only=True)
class Orphans:
    names: tuple[str, ...]
    creator: Process
    was_made_by_it: bool
    other_users: tuple[Process, ...]


@dataclass(frozen=True, kw_only=True)
class Retention:
    process: Process
    allocator: str
    resident: float
    in_use: float
    fills_thread_arenas: bool
    has_forked_workers: bool
    pins: tuple[float, float] | None
    """The count and bytes of live blocks that lie scattered through the free space."""
    is_exact: bool


@dataclass(frozen=True, kw_only=True)
class Bundled:
    """An allocator that a library brings with it."""

    allocator: str
    process: Process
    resident: float


@dataclass(frozen=True, kw_only=True)
class TorchCache:
    device: int | None
    """None for pinned memory."""
    used: int
    reserved: int


@dataclass(frozen=True, kw_only=True)
class Unseen:
    process: Process
    where: Literal["no-row", "mappings", "stacks", "static", "jvm", "unmeasured"]
    mappings: tuple[tuple[int, float], ...] = ()
    """The address and resident bytes of the largest that have no row."""
    heap_parts: int = 0


Evidence = (
    Growth
    | Handles
    | Death
    | Stuck
    | Kill
    | GpuFull
    | Throttling
    | JvmHeap
    | Logs
    | Orphans
    | Retention
    | Bundled
    | TorchCache
    | Unseen
)
