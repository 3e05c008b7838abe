"""What a finding's blocks held as the run went on: the picture of why it is a leak, or is none."""

from typing import NamedTuple

import numpy as np

from ..analysis import Analysis
from ..evidence import Growth
from ..finding import Finding
from ..stats.model import Reason
from ..stats.survival import SLIVER
from ..stats.tally import EPOCHS, epochs_of


class Curve(NamedTuple):
    unit: str
    """`requests` or `seconds`."""
    points: list[tuple[float, float]]
    """Progress in that unit, and bytes."""
    onset: float | None


def curve_of(analysis: Analysis, finding: Finding) -> Curve | None:
    """None for a finding that is no line's growth. A leak's ends where its blocks are too young to be judged."""
    if not isinstance(finding.evidence, Growth) or finding.evidence.case is None:
        return None
    case, lifetimes = analysis.cases[finding.evidence.case], analysis.lifetimes
    judge, axis = analysis.judge.within(case.axis.since, case.axis.until), case.axis
    is_a_steady_leak = case.verdict == "leak" and case.reason != Reason.AMORTIZED
    rows = judge.left_by(case) if is_a_steady_leak else case.rows
    processes = lifetimes.process[rows]
    length = finding.rate.requests_seen if axis.by_requests else axis.length(processes)
    if not len(rows) or not length:
        return None
    born = epochs_of(np.minimum(judge.births(rows, axis), 1))
    died = np.maximum(
        epochs_of(axis.place(processes, np.where(lifetimes.survives[rows], np.inf, lifetimes.died[rows]))), born
    )
    gained, lost = (np.bincount(epochs, lifetimes.weight[rows], EPOCHS + 1)[:EPOCHS] for epochs in (born, died))
    level = np.append(0, np.cumsum(gained - lost))[
        : born.max() + 2 if is_a_steady_leak and case.reading.young < EPOCHS else None
    ]
    points = [(round(length * at / EPOCHS, 3), round(size)) for at, size in enumerate(level.tolist())]
    has_onset = case.verdict == "leak" and case.reading.since > SLIVER
    return Curve(
        "requests" if axis.by_requests else "seconds",
        points,
        length * case.reading.since / EPOCHS if has_onset else None,
    )
