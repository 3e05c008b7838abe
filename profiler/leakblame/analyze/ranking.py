"""Requests, ranked by the bytes that they left behind."""

from math import inf
from typing import NamedTuple

import numpy as np

from ..capture.image import Array
from ..capture.model import Capture, Outcome
from . import blamed
from .axes import groups
from .cases import Case, Judge
from .kept import Grade
from .shape import Reason


class RankedRequest(NamedTuple):
    id: str
    label: str | None
    outcome: str
    retained_bytes: int
    """The real size of its recorded blocks. Under sampling it may hold more."""
    pid: int
    began: float
    seconds: float | None


def retained_bytes(judge: Judge, cases: list[Case]) -> Array:
    """For each request. Leaves out what is not its fault: imports, first use, caches, garbage, a container's table."""
    kept = judge.kept
    blameless = kept.start_up | ~kept.survives | ((kept.grade != Grade.DIRECT) & (kept.grade != Grade.BATCH))
    for case in (one for lead in cases for one in lead.with_others()):
        if case.shape.reason == Reason.WARM_UP:
            for rows in groups(kept.process[case.rows], case.rows):
                blameless[rows[kept.born[rows] <= case.axis.time_at(int(kept.process[rows[0]]), 0.01) + 1e-3]] = True
        elif case.is_chain or case.verdict == "bounded":
            blameless[case.rows] = True
        elif case.shape.until < 1:
            blameless[case.rows[judge.births(case.rows, case.axis) > case.shape.until]] = True
    return blamed.bytes_by_request(kept, np.flatnonzero(~blameless))


def worst(held: Array, limit: int | None = None) -> Array:
    return np.argsort(-held, kind="stable")[: np.count_nonzero(held >= 0.5)][:limit]


def describe(capture: Capture, held: Array, indices: Array) -> list[RankedRequest]:
    labels, outcomes = [*capture.labels, None], [outcome.name.lower() for outcome in Outcome]
    fields = capture.requests[indices][["id", "label", "outcome", "process", "began", "ended"]].tolist()
    return [
        RankedRequest(
            *(id.decode(errors="replace") or capture.request_id(at), labels[label], outcomes[outcome], round(size)),
            *(capture.processes[process].pid, round(began, 6), round(ended - began, 6) if ended < inf else None),
        )
        for at, size, (id, label, outcome, process, began, ended) in zip(
            indices.tolist(), held[indices].tolist(), fields, strict=True
        )
    ]
