"""What the analysis concludes."""

from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from ..capture.image import Array
from ..capture.stacks import Frame

Verdict = Literal["limit", "leak", "worker-died", "retention", "orphan", "undecided", "bounded"]
Attribution = Literal["direct", "batch", "inferred", "statistical"]

MOST_REQUESTS = 100
_RANK = {"limit": 0, "leak": 1, "worker-died": 2, "retention": 3, "orphan": 3, "undecided": 4, "bounded": 5}


@dataclass
class Finding:
    verdict: Verdict
    kind: str | None
    pid: int | None
    bytes: int | None
    summary: str
    advice: str = ""
    reason: str = ""
    """The rule that gave the verdict, as one word."""
    details: list[str] = field(default_factory=list)
    bytes_low: int | None = None
    bytes_high: int | None = None
    label: str | None = None
    labels: dict[str, int] = field(default_factory=dict)
    outcome: str | None = None
    """Set when only requests with this outcome leave the memory."""
    attribution: Attribution | None = None
    bytes_per_request: float | None = None
    bytes_per_request_low: float | None = None
    bytes_per_request_high: float | None = None
    bytes_per_second: float | None = None
    requests_seen: int | None = None
    requests: list[str] = field(default_factory=list)
    request_bytes: list[int] = field(default_factory=list)
    """What each of `requests` is known to hold. Under sampling it may hold more."""
    stack: list[Frame] = field(default_factory=list)
    site: Frame | None = None
    """The frame to look at first."""
    other_sites: list[Frame] = field(default_factory=list)
    pids: list[int] = field(default_factory=list)
    facts: dict[str, object] = field(default_factory=dict)
    """Figures that only this verdict has."""
    rows: Array = field(default_factory=lambda: np.zeros(0, int), repr=False)
    """The capture's rows that it is made of."""

    def __post_init__(self) -> None:
        if self.bytes_low is None:
            self.bytes_low = self.bytes_high = self.bytes
        if not self.pids and self.pid:
            self.pids = [self.pid]


def worst_first(findings: list[Finding]) -> list[Finding]:
    return sorted(findings, key=lambda finding: (_RANK[finding.verdict], -(finding.bytes or 0)))
