"""What is concluded about a peak: the moment at which the tree's memory, or a GPU's, was highest."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from ..capture.format.image import Array
from ..capture.model import Process
from ..capture.stacks import Frame
from .stats.conditions import Comparison

Cause = Literal["request", "concurrency", "backlog", "load", "garbage", "helpers", "job", "unrecorded", "folded"]

LEAST_NOTABLE = 32 << 20
"""A peak that is less far above the usual level is listed in the JSON, but gets no words in the report."""
_NEAR_MISS = 0.9
"""A peak of this share of the limit always gets words."""


class ByLog(NamedTuple):
    """What a request log says of the requests behind a peak or a finding."""

    comparison: Comparison
    grouped_by: str | None
    groups: tuple[tuple[str | None, float], ...]
    """Each value of that field with its share of the bytes, largest first."""


class InLibrary(NamedTuple):
    """What was taken at one line of the library that a site calls."""

    line: Frame
    bytes: float
    blocks: int | None
    """How many were sampled, if they are large."""


class AtSite(NamedTuple):
    site: Frame | None
    bytes: float
    extra_bytes: float
    """The part that is beyond the line's usual level."""
    stack: tuple[Frame, ...]
    blocks: int | None = None
    """How many blocks of the extra bytes were sampled, if they are large."""
    inside: tuple[InLibrary, ...] = ()
    """Of the extra bytes, largest first. Only the site with most of those has this and `blocks`."""


class ByRequest(NamedTuple):
    id: str
    label: str | None
    pid: int
    bytes: float
    site: Frame | None
    site_bytes: float
    has_ended: bool
    """Whether it went on to end within the capture."""
    is_shared: bool
    """Whether most of it is an even share of a step with other requests."""


class InProcess(NamedTuple):
    process: Process
    bytes: float
    is_measured: bool
    """Whether the kernel, or PyTorch, was asked at that moment. Otherwise it is worked out from the nearest sample."""


@dataclass(frozen=True, kw_only=True)
class Peak:
    device: int | None
    """None for the host."""
    time: float
    phase: Literal["start-up", "serving"]
    bytes: float
    limit: float | None
    cause: Cause | None
    """None if it was the usual level."""
    extra_bytes: float
    """How far it was above the usual level."""
    cause_bytes: float
    """The part of that which the cause accounts for."""
    kept_bytes: float
    """For a load, what was loaded and kept."""
    recorded_bytes: float
    in_flight: int
    helpers: int
    """How many helper processes held it, if they are the cause."""
    requests: tuple[ByRequest, ...]
    sites: tuple[AtSite, ...]
    processes: tuple[InProcess, ...]
    live: Array = field(compare=False, repr=False)
    """A table of `peaks.live.LIVE`."""
    ran_out: bool = False
    """Whether it is the moment of an OOM kill, or of a GPU's failure. `bytes` is then at most the limit."""
    wanted_bytes: float = 0.0
    """What it would have been, had all that was asked for been granted and filled."""
    by_log: ByLog | None = None

    @property
    def is_a_near_miss(self) -> bool:
        return bool(self.limit and self.bytes >= _NEAR_MISS * self.limit)

    @property
    def is_notable(self) -> bool:
        return self.extra_bytes >= LEAST_NOTABLE or self.is_a_near_miss


class HighWater(NamedTuple):
    """The kernel's own marks, as a check on the highest peak that was found."""

    bytes: float
    """The tree's level when one of its processes was at its VmHWM, at the highest."""
    cgroup_bytes: float | None
    """memory.peak, which also counts page cache and the recorder's helpers."""
    unexplained_bytes: float
    """How far `bytes` is above the highest peak, if that is more than noise."""
    process: Process | None
    """The process whose mark that is."""
    phase: Literal["start-up", "serving"]
