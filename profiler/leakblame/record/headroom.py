"""How much memory a process of ours can take without bringing on an OOM kill of the server beside it."""

import contextlib
from math import inf
from pathlib import Path

from ..sizes import MIB
from .cgroup import Cgroup

LEAST = 48 * MIB
"""What Python, numpy and a small capture take, beyond files that the kernel can drop."""
_BYTES_A_ROW = 600
_KEPT_FREE = 8 * MIB


def free_bytes() -> float:
    """The bytes that may still be taken under our own cgroup's limit; infinite with none."""
    cgroup = Cgroup.of()
    figures = cgroup.figures() if cgroup else {}
    if not (limit := min(filter(None, (figures.get("limit"), figures.get("high"))), default=0)):
        return inf
    return limit - (figures["use"] or 0) + (figures["page_cache"] or 0) - _KEPT_FREE


def rows_within(free: float, most_rows: int) -> int:
    return int(min(most_rows, 5000 + (free - LEAST) / _BYTES_A_ROW))


def be_killed_first() -> None:
    with contextlib.suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")


def for_names(free: float, rows: int) -> float:
    """What is left for the process that reads a library's symbols."""
    return max(free - LEAST / 2 - rows * _BYTES_A_ROW / 4, 0)
