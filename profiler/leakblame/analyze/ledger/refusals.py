"""Allocations that were refused."""

from typing import NamedTuple

import numpy as np

from ...capture.header import Kind
from ...capture.model import Capture, Flag
from ...capture.stacks import Frame
from ..stats.grouping import groups
from ..tables import owners
from ..tables.lifetimes import KIND_NAMES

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
    """The largest from each stack. An allocator's own mmap is left out, as the malloc above it failed too."""
    rows = capture.rows[capture.rows["flags"] & Flag.FAILED != 0]
    rows = rows[rows["kind"] <= Kind.DEVICE]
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
                cuda_error=int(row["resident"]) if row["kind"] >= Kind.PINNED else None,
                stack=owners.shown(capture.stacks.path(int(row["stack"]))),
            )
        )
    return sorted(found, key=lambda refusal: -refusal.bytes)[:_MOST_SHOWN]
