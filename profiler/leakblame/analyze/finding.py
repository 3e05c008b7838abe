"""What the analysis concludes: frozen evidence, which `report.sentences` puts into words last, after any merging."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from ..capture.format.image import Array
from ..capture.stacks import Frame
from .evidence import Copied, Cycles, Evidence, FullSize, Growth, HeldBy, TimeLeft
from .peak_evidence import ByLog

Verdict = Literal["limit", "leak", "worker-died", "retention", "orphan", "undecided", "bounded"]
Attribution = Literal["direct", "batch", "inferred", "statistical"]

MOST_REQUESTS = 100
"""The most request IDs that one finding lists."""
_RANK = {"limit": 0, "worker-died": 1, "leak": 2, "retention": 3, "orphan": 3, "undecided": 4, "bounded": 5}
_MAJOR_SHARE = 0.1
"""What has this share of the rise gets a whole finding, whatever its verdict."""
_LEAST_MAJOR = 4 << 20
"""Less than this is no answer to why memory rose, even if it rose by little more."""


class Level(NamedTuple):
    """Bytes over time. Between the times they are interpolated, and beyond them they stay as they were."""

    times: Array
    bytes: Array


@dataclass(frozen=True)
class Amount:
    """Bytes, with 95% bounds."""

    value: float
    low: float
    high: float

    @staticmethod
    def exactly(value: float) -> "Amount":
        return Amount(value, value, value)

    def __add__(self, other: "Amount") -> "Amount":
        return Amount(self.value + other.value, self.low + other.low, self.high + other.high)

    def times(self, factor: float) -> "Amount":
        return Amount(self.value * factor, self.low * factor, self.high * factor)


@dataclass(frozen=True)
class Rate:
    """How fast a finding is growing now, which may differ from its mean over the run."""

    per_second: float | None = None
    per_request: Amount | None = None
    requests_seen: int | None = None
    attribution: Attribution | None = None
    has_bounds: bool = True


@dataclass(frozen=True)
class Replicas:
    names: tuple[str, ...]
    """The replicas that have the finding, largest first."""
    total: int
    largest: "Finding"
    each: tuple[tuple[str, "Finding"], ...]
    """Every replica's own finding, with its name."""


@dataclass(frozen=True, kw_only=True)
class Finding:
    verdict: Verdict
    reason: str
    """Why, as one word."""
    evidence: Evidence
    """What only this kind of finding has."""
    kind: str | None = None
    pids: tuple[int, ...] = ()
    """The largest contributor first."""
    amount: Amount | None = None
    rate: Rate = Rate()
    label: str | None = None
    labels: Mapping[str, int] = field(default_factory=dict)
    outcome: str | None = None
    """Set when only requests with this outcome leave the memory."""
    requests: tuple[str, ...] = ()
    request_bytes: tuple[int, ...] = ()
    """What each of `requests` is known to hold. Under sampling it may hold more."""
    by_log: ByLog | None = None
    stack: tuple[Frame, ...] = ()
    site: Frame | None = None
    """The frame to look at first."""
    other_sites: tuple[Frame, ...] = ()
    held_by: HeldBy | None = None
    known_cause: str | None = None
    """The name of the matching entry in `known_causes`, if there is one."""
    cycles: Cycles | None = None
    time_left: TimeLeft | None = None
    replicas: Replicas | None = None
    rows: tuple[Array, ...] = field(default=(), compare=False, repr=False)
    levels: tuple[Level, ...] = field(default=(), compare=False, repr=False)
    """What it accounts for of the kernel's charge: `rows` of the lifetimes, and `levels` that were measured."""
    rise_bytes: float = 0.0
    """Its part of the rise while serving."""
    whole_rise: float = 0.0

    @property
    def pid(self) -> int | None:
        return self.pids[0] if self.pids else None

    @property
    def bytes(self) -> int:
        return round(self.amount.value) if self.amount else 0

    @property
    def weight(self) -> float:
        """What it is ordered by: its part of the rise, or its size if it grew outside of what the findings share
        out."""
        is_outside = self.reason in ("mapped-file", "unseen") or (self.kind == "device" and self.verdict != "bounded")
        return max(self.rise_bytes, self.bytes * is_outside)

    @property
    def is_major(self) -> bool:
        return self.weight >= max(_MAJOR_SHARE * self.whole_rise, _LEAST_MAJOR)

    @property
    def is_of_a_pile(self) -> bool:
        """Whether requests that pile up and never end hold it. All that they hold has that one cause."""
        waiting = self.evidence.open_requests if isinstance(self.evidence, Growth) else None
        return bool(waiting and waiting.count > 1 and self.rate.per_request)

    @property
    def full_size(self) -> FullSize | None:
        return self.evidence.full_size if isinstance(self.evidence, Growth | Copied) else None


def worst_first(findings: list[Finding]) -> list[Finding]:
    """Kills and deaths come first, and the others by their part of the rise."""

    def key(finding: Finding) -> tuple[float, ...]:
        rank = _RANK[finding.verdict]
        return min(rank, 2), -finding.weight, rank, -finding.bytes

    return sorted(findings, key=key)
