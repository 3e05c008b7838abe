"""Requests, ranked by the bytes that they left behind."""

from typing import NamedTuple

import numpy as np

from ..capture.model import Outcome
from . import blamed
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
    seconds: float


def rank_requests(judge: Judge, cases: list[Case], label: str | None = None, limit: int | None = None) -> list[RankedRequest]:
    """Leaves out what is no request's fault: imports, first use, caches, garbage and a container's table."""
    kept, capture = judge.kept, judge.kept.capture
    blameless = kept.start_up | ~kept.survives | ((kept.grade != Grade.DIRECT) & (kept.grade != Grade.BATCH))
    for case in (one for lead in cases for one in lead.with_others()):
        if case.shape.reason == Reason.WARM_UP:
            first = kept.born[case.rows] <= [case.axis.time_at(at, 0.01) + 1e-3 for at in kept.process[case.rows].tolist()]
            blameless[case.rows[first]] = True
        elif case.is_chain or case.verdict == "bounded":
            blameless[case.rows] = True
        elif case.shape.until < 1:
            blameless[case.rows[judge.births(case.rows, case.axis) > case.shape.until]] = True
    held = blamed.bytes_by_request(kept, np.flatnonzero(~blameless))
    if label is not None:
        held[capture.requests["label"] != capture.labels.index(label)] = 0
    order = np.argsort(-held, kind="stable")[: np.count_nonzero(held >= 0.5)][:limit]
    labels, outcomes = [*capture.labels, None], [outcome.name.lower() for outcome in Outcome]
    fields = capture.requests[order][["label", "outcome", "process", "began", "ended"]].tolist()
    return [
        RankedRequest(
            capture.request_id(at), labels[name], outcomes[outcome], round(held[at]), capture.processes[process].pid,
            began, ended - began,
        )
        for at, (name, outcome, process, began, ended) in zip(order.tolist(), fields, strict=True)
    ]
