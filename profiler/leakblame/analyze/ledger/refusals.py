"""Allocations that were refused."""

from typing import NamedTuple

import numpy as np

from ...capture.format.layout import Flag, Kind
from ...capture.model import Capture
from ...capture.stacks import Frame
from ..stats.grouping import groups
from ..tables import blame
from ..tables.lifetimes import KIND_NAMES
from ..tables.pools import pool_expansions

_MOST_SHOWN = 10


class Refusal(NamedTuple):
    kind: str
    bytes: int
    times: int
    pid: int
    request: str | None
    cuda_error: int | None
    stack: list[Frame]


def find_refusals(capture: Capture) -> list[Refusal]:
    """The largest refused allocation from each stack, largest first. An allocator's own mmap and a pool's expansion are
    left out, as the allocation that caused them is reported instead."""
    rows = capture.rows[(capture.rows["flags"] & Flag.FAILED != 0) & ~pool_expansions(capture)]
    rows = rows[(rows["kind"] <= Kind.DEVICE) | (rows["kind"] == Kind.POOLED)]
    found = []
    for members in groups(rows["stack"], np.arange(len(rows))):
        row = rows[members[rows["size"][members].argmax()]]
        found.append(
            Refusal(
                *(
                    KIND_NAMES[Kind(row["kind"])],
                    round(row["size"]),
                    len(members),
                    capture.processes[row["process"]].pid,
                ),
                request=capture.request_id(row["request"]) if row["request"] >= 0 else None,
                cuda_error=int(row["address"] or row["resident"]) if row["kind"] >= Kind.PINNED else None,
                stack=blame.shown(capture.stacks.path(int(row["stack"]))),
            )
        )
    return sorted(found, key=lambda refusal: -refusal.bytes)[:_MOST_SHOWN]
