"""What each kind of finding knows beyond the fields that all share. Times are seconds into the run."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from ..capture.model import Process
from ..capture.stacks import Frame
from ..capture.symbols.python_definitions import Name
from .peak_evidence import Peak


@dataclass(frozen=True)
class Cycles:
    """How often a process loaded and unloaded something, such as a model, and the bytes that each cycle left."""

    count: int
    bytes_each: float


@dataclass(frozen=True)
class TimeLeft:
    seconds: float
    bound: Literal["limit", "high", "shm", "gpu"]
    bound_bytes: float


class NameOnPath(NamedTuple):
    name: str
    path: str
    """The holder's path, as far as this name."""
    file: str
    """Where the module, class or function that has the name is defined. Empty for a native type."""


@dataclass(frozen=True, kw_only=True)
class HeldBy:
    """What a heap walk found to keep a finding's blocks."""

    status: Literal["held", "garbage", "lost", "unknown"]
    path: str | None = None
    container: str | None = None
    items: int | None = None
    max_items: int | None = None
    stated_limit: int | None = None
    """A limit in an attribute of a container that is written in Python. Its code may or may not keep to it."""
    has_growing_items: bool = False
    """Whether the items themselves grow. If so, a limit on their number does not limit the bytes."""
    has_shared_items: bool = False
    """Whether something else refers to the items too. If so, evicting them may free nothing."""
    is_weak: bool = False
    """Whether it is a container that grows only while something else keeps its items. It is never the cause."""
    keeps_its_keys: bool = False
    """Whether it is a weak mapping whose values refer to their own keys, so that no entry ever goes."""
    names: tuple[Name, ...] = ()
    """The places where the holder may be defined, the likeliest first."""
    trail: tuple[NameOnPath, ...] = ()
    """The names on the path, outermost first."""
    library: str | None = None
    """The file of the native global that the path starts from."""
    lost_type: str | None = None
    """The type of the Python objects whose reference count is too high."""
    is_behind_lost: bool = False
    """Whether the blocks are only referred to by the lost objects, and are not those objects themselves."""
    is_collector_off: bool = False
    reason: str | None = None
    """Why the holder is not known, if `status` is `unknown`."""

    # The rest depend on a finding's blocks, and are set by `Holders.of_finding`.
    insides: tuple[str, ...] = ()
    """The commonest paths from one of the holder's items to a block."""
    item: "Item | None" = None
    also: tuple["HeldBy", ...] = ()
    """The other holders that must let go too."""
    freed_bytes: float | None = None
    """What would be freed if they all let go; None if that was not tried."""
    cycle: tuple["CycleStep", ...] = ()

    # These come from the program's code, and are set by `holders.code.Code`.
    defined_at: Frame | None = None
    stored_at: Frame | None = None
    also_stored_at: tuple[Frame, ...] = ()
    """The other lines that start many of an event loop's timers."""
    made_at: Frame | None = None
    """The line that makes each item, if that is not the line that allocates most of it."""
    fed_at: Frame | None = None
    """The user's call into the library that has the holder."""
    handle: str | None = None
    """The part of the path that the user's code has a name for, if any."""
    package: str | None = None
    """The library whose code the holder is in, with its version; None if it is the user's. For lost memory, the
    extension that last had it."""
    called: tuple[str, ...] = ()
    """If no one extension can be named for lost objects, those that their line calls, by package."""

    @property
    def has_timers(self) -> bool:
        """Whether its items are an event loop's timers. The loop only keeps them for whoever started them."""
        return bool(self.insides) and self.insides[0].startswith("TimerHandle")

    @property
    def has_threads(self) -> bool:
        return any(one.container == "Thread" for one in (self, *self.also))


class Item(NamedTuple):
    """What a holder has many of."""

    type: str
    file: str
    """Where its class is defined, if that is in Python."""


class CycleStep(NamedTuple):
    """An object on a cycle, and the name by which it refers to the next."""

    type: str
    name: str
    file: str
    function: str
    """Set if the object is a frame."""


@dataclass(frozen=True)
class FullSize:
    """Where bounded growth will end."""

    bytes: float
    limit: float | None = None
    """The memory limit, if it would be passed by then."""
    is_the_machines: bool = False
    """Whether that limit is the machine's memory, as no cgroup has a lower one."""


@dataclass(frozen=True)
class OpenConnections:
    most: int
    have_closed: bool
    kept_bytes: float
    """What was still allocated at the end although they had closed, as it waits for the garbage collector."""


@dataclass(frozen=True)
class OwnAllocator:
    """A library's allocator, of which only the mappings and their resident pages are seen."""

    library: str
    inside_bytes: float
    """What became resident inside mappings that it had made before."""


@dataclass(frozen=True)
class LabelRate:
    """Bytes for each request with this label, and for each of those with each outcome."""

    label: str
    per_request: float
    low: float
    high: float
    outcome: str | None
    """Set if only requests with this outcome leave memory."""
    by_outcome: tuple[tuple[str, float], ...]
    """Bytes per request for each outcome. It is empty unless they differ."""


@dataclass(frozen=True)
class OpenRequests:
    count: int
    oldest_seconds: float
    median_seconds: float


@dataclass(frozen=True, kw_only=True)
class Growth:
    """What the model of growth found out about a line's blocks."""

    case: int | None = None
    """The index of the finding's case in `Analysis.cases`."""
    started_at: float = 0.0
    """When the run began, in seconds since 1970."""
    since: float | None = None
    """When the line began to grow at this rate, or when its cache was full. None if it has grown so all along."""
    bursts: tuple[tuple[float, float], ...] = ()
    seconds_seen: float = 0.0
    longest_life: float = 0.0
    """Blocks younger than this many seconds were not judged, as others from the line were freed at such ages."""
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
    """What sort of blocks these are, where that changes what the report can say about them."""
    full_size: FullSize | None = None
    connections: OpenConnections | None = None
    own_allocator: OwnAllocator | None = None
    notes: tuple[str, ...] = ()
    """What the inspectors found, and so why the verdict may differ from the shape of the growth."""
    also_kept: tuple[tuple[str, float], ...] = ()
    """Bytes of other kinds, and counts of threads and descriptors, that have the same holder."""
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
    """How many deaths are shown, and how many there were. It is set only on the first, and only if some are left
    out."""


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
    leaked: float
    peak: Peak
    is_inferred: bool
    last_allocation: Literal["in-flight", "done"] | None


@dataclass(frozen=True, kw_only=True)
class GpuFull:
    """A GPU that ran out of memory. The amounts are in bytes, as they were at the first failure."""

    process: Process
    device: int
    time: float
    times: int
    total: float | None
    free: float | None
    in_use: float
    cached: float
    others: float
    """The bytes that other processes held on the GPU."""
    others_are_ours: bool
    leaked: float
    peak: Peak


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
    """The lowest use of the old generation in the last stretch of the run."""
    collections: int


@dataclass(frozen=True)
class Logs:
    paths: tuple[str, ...]


@dataclass(frozen=True, kw_only=True)
class Copied:
    """Pages that forked workers have copied from their parent."""

    workers: int
    full_size: FullSize
    structure_bytes: float
    """The size in the parent of what is being copied, or 0 if that is not known."""
    is_python: bool
    freeze: Literal["would-help", "already", "no-collection"]
    """Whether gc.freeze() would help, or why not."""


@dataclass(frozen=True, kw_only=True)
class LeftBehind:
    """Processes, or files on a tmpfs, that the server made and that are still there."""

    count: int
    name: str
    """The processes' program, or the files' mount point."""
    room: float | None = None
    """The size of the tmpfs."""


@dataclass(frozen=True)
class MappedFiles:
    paths: tuple[str, ...]


@dataclass(frozen=True)
class Remainder:
    """A part of the rise that is measured, but belongs to no one line or holder."""

    parts: tuple[tuple[str, float], ...] = ()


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
    rises_with_the_heap: bool
    """Whether the free memory is still growing in step with the live heap, as the gaps between its blocks would."""
    cache_bytes: float = 0.0
    """The size of a cache whose blocks lie among and above the free space, if there is one. The finding has its
    holder."""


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
    where: Literal["no-row", "mappings", "stacks", "static", "jvm", "unmeasured", "tree"]
    mappings: tuple[tuple[int, float], ...] = ()
    """The address and resident bytes of the largest that have no row."""
    heap_parts: int = 0
    library: str = ""
    """The file whose mappings are filling."""
    is_steady: bool = False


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
    | Copied
    | LeftBehind
    | MappedFiles
    | Remainder
    | Orphans
    | Retention
    | Bundled
    | TorchCache
    | Unseen
)
