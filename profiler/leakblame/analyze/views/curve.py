"""The bytes that a finding's blocks held over the run, for the chart that shows why it is or is not a leak."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ...capture.format.image import Array
from ..analysis import Analysis
from ..evidence import Growth
from ..finding import Finding
from ..stats.grouping import distinct
from ..stats.model import Reason
from ..stats.tally import EPOCHS, epochs_of
from ..tables.progress import Axis


class Curve(NamedTuple):
    unit: str
    """`requests` or `seconds`."""
    points: list[tuple[float, float]]
    """Progress in that unit, and bytes."""
    onset: float | None


def _placing_in_all(axis: Axis, processes: Array) -> Callable[[Array], Array]:
    """Returns a function from times to the share of these processes' total progress made by then. Recycled workers thus
    follow one another in the chart, whereas the model overlays their lives."""
    curves = [axis.curve(process) for process in distinct(processes)]
    whole = sum(totals[-1] for _, totals in curves) or 1
    return lambda times: np.asarray(sum(np.interp(times, *curve) for curve in curves) / whole)


def _placing_by_the_clock(start: float, end: float) -> Callable[[Array], Array]:
    """Returns a function from times to shares of the run. The model may rescale time by CPU use, but a chart must
    not."""
    return lambda times: np.asarray(np.interp(times, [start, end], [0, 1]))


def curve_of(analysis: Analysis, finding: Finding) -> Curve | None:
    """The finding's curve, or None if it is not about a line's growth. A leak's curve ends where its blocks become too
    young to judge."""
    if not isinstance(finding.evidence, Growth) or finding.evidence.case is None:
        return None
    case, lifetimes = analysis.cases[finding.evidence.case], analysis.lifetimes
    judge, axis = analysis.judge.within(case.axis.since, case.axis.until), case.axis
    is_a_steady_leak = case.verdict == "leak" and case.reason != Reason.AMORTIZED
    rows = judge.left_by(case) if is_a_steady_leak else case.rows
    processes = lifetimes.process[rows]
    end = max((float(axis.curve(process)[0][-1]) for process in distinct(processes)), default=0)
    length = finding.rate.requests_seen if axis.by_requests else end - axis.since
    if not len(rows) or not length:
        return None
    place = _placing_in_all(axis, processes) if axis.by_requests else _placing_by_the_clock(axis.since, end)
    dies = ~lifetimes.survives[rows] & (lifetimes.died[rows] <= axis.end[processes])
    born = np.minimum(epochs_of(place(lifetimes.born[rows])), EPOCHS - 1)
    died = np.maximum(epochs_of(np.where(dies, place(lifetimes.died[rows]), np.inf)), born)
    gained, lost = (np.bincount(epochs, lifetimes.weight[rows], EPOCHS + 1)[:EPOCHS] for epochs in (born, died))
    level = np.append(0, np.cumsum(gained - lost))[
        : born.max() + 2 if is_a_steady_leak and case.reading.young < EPOCHS else None
    ]
    points = [(round(length * at / EPOCHS, 3), round(size)) for at, size in enumerate(level.tolist())]
    since = finding.evidence.since if case.verdict == "leak" else None
    onset = None if since is None else length * float(place(np.array(since)))
    return Curve("requests" if axis.by_requests else "seconds", points, onset)
