"""Requests, ranked by the bytes that they left behind."""

from math import inf
from typing import NamedTuple

import numpy as np

from ...capture.format.image import Array
from ...capture.format.layout import Outcome
from ...capture.model import Capture, id_text
from ..growth.case import Case
from ..growth.judge import Judge
from ..stats.grouping import groups
from ..stats.model import Reason
from ..tables import attribution
from ..tables.lifetimes import Grade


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
    """For each request, the real size of the blocks that count against it."""
    return attribution.bytes_by_request(judge.lifetimes, np.flatnonzero(counts_against_its_request(judge, cases)))


def counts_against_its_request(judge: Judge, cases: list[Case]) -> Array:
    """For each row, whether its request is blamed for it. Requests are not blamed for imports, first use, caches,
    garbage or a container's table."""
    lifetimes = judge.lifetimes
    blameless = (
        lifetimes.start_up
        | ~lifetimes.survives
        | judge.holders.is_table
        | ((lifetimes.grade != Grade.DIRECT) & (lifetimes.grade != Grade.BATCH))
    )
    for verdict, case in ((lead.verdict, one) for lead in cases for one in lead.with_others()):
        if case.verdict != verdict:  # it may be just the resize of a table
            blameless[case.rows] = True
        elif case.reason == Reason.WARM_UP:
            for rows in groups(lifetimes.process[case.rows], case.rows):
                blameless[rows[lifetimes.born[rows] <= case.axis.edges(int(lifetimes.process[rows[0]]))[1] + 1e-3]] = (
                    True
                )
        elif case.is_container or case.verdict == "bounded":
            blameless[case.rows] = True
        elif case.verdict == "leak":
            blameless[np.setdiff1d(case.rows, judge.leaked(case), assume_unique=True)] = True
    return np.asarray(~blameless)


def worst(held: Array, limit: int | None = None) -> Array:
    return np.argsort(-held, kind="stable")[: np.count_nonzero(held >= 0.5)][:limit]


def describe(capture: Capture, held: Array, indices: Array) -> list[RankedRequest]:
    labels, outcomes = [*capture.labels, None], [outcome.name.lower() for outcome in Outcome]
    fields = capture.requests[indices][["id", "label", "outcome", "process", "began", "ended"]].tolist()
    return [
        RankedRequest(
            *(id_text(id) or capture.request_id(at), labels[label], outcomes[outcome], round(size)),
            *(capture.processes[process].pid, round(began, 6), round(ended - began, 6) if ended < inf else None),
        )
        for at, size, (id, label, outcome, process, began, ended) in zip(
            indices.tolist(), held[indices].tolist(), fields, strict=True
        )
    ]
