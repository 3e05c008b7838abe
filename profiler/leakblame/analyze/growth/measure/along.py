"""Tallies rows along one measure of progress, the axis, and runs the model on that."""

from dataclasses import replace

import numpy as np

from ....capture.format.image import Array
from ....capture.format.layout import Kind, Outcome
from ...stats import model, rates, survival
from ...stats.grouping import distinct
from ...stats.model import Reading, Reason, Sensitivity
from ...stats.tally import EPOCHS, Tally, epochs_of
from ...tables.progress import Axis
from ..case import Case
from ..judge import Judge

LEAST_REQUESTS = 12
"""The fewest requests over which growth is judged. With fewer, a leak cannot be told from warm-up."""
LEAST_SECONDS = 2
"""The fewest seconds over which growth is judged by the clock, as a shorter run is all warm-up. Half of this is enough
if requests show that start-up is over."""
_LEVEL_PERIODS = 4
"""The level of short-lived blocks is averaged within each of this many parts of the run, and the highest is used."""


def _tally(judge: Judge, rows: Array, axis: Axis) -> Tally:
    lifetimes = judge.lifetimes
    processes = lifetimes.process[rows]
    born = judge.birth_epochs(rows, axis)
    died = np.maximum(epochs_of(axis.place(processes, lifetimes.died[rows])), born)
    exposure = np.sum([judge.axes.exposure(axis, process) for process in distinct(processes)], 0)
    first_class = np.full(len(lifetimes.capture.labels) + 1, -1)
    first_class[list(axis.labels)] = np.arange(len(axis.labels)) * len(Outcome)
    classes = first_class[lifetimes.label[rows]]
    classes = np.where(classes < 0, len(exposure) - 1, classes + lifetimes.outcome[rows])
    is_brief, in_passing = _brief_blocks(judge, rows, axis)
    died[is_brief] = born[is_brief]
    tally = Tally.of(born, died, classes, lifetimes.weight[rows], lifetimes.scale[rows], exposure)
    return replace(tally, in_passing=in_passing)


def _brief_blocks(judge: Judge, rows: Array, axis: Axis) -> tuple[Array, float]:
    """Returns a mask of the rows that lived for under an epoch, and the bytes that they held on average.

    This is only for thinned captures. Few such rows are left there and each is heavy, so one that happened to span
    the end of an epoch would look like a spike. Their level is found by Little's law instead: weight times
    lifetime.
    """
    lifetimes = judge.lifetimes
    if not lifetimes.capture.is_thinned:
        return np.zeros(len(rows), bool), 0.0
    born = np.minimum(judge.births(rows, axis), 1)
    life = np.maximum(axis.place(lifetimes.process[rows], lifetimes.died[rows]) - born, 0)
    is_brief = life < 1 / EPOCHS
    held = (lifetimes.weight[rows][is_brief] * life[is_brief]) * _LEVEL_PERIODS
    return is_brief, float(np.bincount((born[is_brief] * _LEVEL_PERIODS).astype(int), held).max(initial=0))


def _horizon_from_before(judge: Judge, rows: Array, axis: Axis) -> int:
    """The least horizon to use when only the end of a run is judged, or 0 for a whole run. It comes from the
    longest lifetime in the whole run, as a part cannot show lifetimes longer than itself."""
    lifetimes = judge.lifetimes
    if not axis.since or not (life := lifetimes.longest_life[lifetimes.site[rows]].max()):
        return 0
    edges = axis.edges(int(lifetimes.process[rows[lifetimes.born[rows].argmax()]]))
    return survival.with_margin(int((edges[1:] > edges[-1] - life).sum()))


def _interval(judge: Judge, rows: Array) -> float:
    """The sampling interval that applied to these rows, in bytes, or 0 if their kind is not sampled."""
    lifetimes = judge.lifetimes
    if ((lifetimes.kind[rows] > Kind.PYTHON) & (lifetimes.kind[rows] != Kind.POOLED)).all():
        return 0.0
    if lifetimes.capture.is_thinned:  # a leak's blocks were not thinned with the freed ones
        intervals = [lifetimes.capture.processes[at].interval for at in distinct(lifetimes.process[rows])]
        if not len(rows := judge.survivors(rows)):
            return max(intervals)
    if not (total := lifetimes.weight[rows].sum()):
        return 0.0
    return float(lifetimes.variance[rows].sum() / total)


def is_too_short(judge: Judge, axis: Axis, processes: Array) -> bool:
    serving = judge.lifetimes.serving
    is_settled = (serving.ready[processes] > serving.started[processes]).any()
    least = LEAST_REQUESTS if axis.by_requests else LEAST_SECONDS / 2 if is_settled else LEAST_SECONDS
    return axis.length(processes) < least


def like(judge: Judge, rows: Array, lead: Case) -> Case:
    """Measures the rows as a part of the lead's growth, however few they are."""
    shares = rates.shares(_tally(judge, rows, lead.axis), lead.reading, lead.axis.labels)
    return Case(rows, lead.axis, lead.reading, tuple(shares))


def along(judge: Judge, rows: Array, axis: Axis, least_horizon: int = 0) -> Case:
    """Judges the rows along the given axis."""
    if is_too_short(judge, axis, judge.lifetimes.process[rows]):
        return Case(rows, axis, Reading(Reason.YOUNG))
    if not axis.labels:
        # What came after the end of such an axis has no place on it.
        inside = rows[np.isfinite(judge.births(rows, axis))]
        if not len(inside):
            return Case(rows, axis, Reading(Reason.THIN))
    tally = _tally(judge, rows if axis.labels else inside, axis)
    least_horizon = max(least_horizon, _horizon_from_before(judge, rows, axis))
    reading = model.read(tally, Sensitivity(_interval(judge, rows), judge.z), least_horizon)
    has_rate = reading.reason.verdict != "bounded" and not reading.growth
    return Case(rows, axis, reading, tuple(rates.shares(tally, reading, axis.labels)) if has_rate else ())
