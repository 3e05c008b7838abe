"""Judges a set of rows: picks the measure of progress (the axis) that they follow, tallies them, and runs the model."""

import copy
import functools
from dataclasses import replace
from math import inf

import numpy as np

from ...capture.format.image import Array
from ...capture.format.layout import Flag, Kind, Outcome
from ..holders.matching import NONE
from ..holders.table import Holders
from ..stats import model, rates, regression, survival
from ..stats.grouping import distinct, joined
from ..stats.intervals import z_for
from ..stats.model import Reading, Reason, Sensitivity
from ..stats.tally import ALIVE, EPOCHS, Tally, epochs_of
from ..stats.trend import LEAST_INCREMENTS, SETTLED
from ..tables.lifetimes import Lifetimes
from ..tables.progress import Axes, Axis
from .case import Case

LEAST_REQUESTS = 12
"""The fewest requests over which growth is judged. With fewer, a leak cannot be told from warm-up."""
LEAST_SECONDS = 2
"""The fewest seconds over which growth is judged by the clock, as a shorter run is all warm-up. Half of this is enough
if requests show that start-up is over."""
_LEAST_BY_CYCLES = 4 << 20
"""A line must hold this many bytes before it is also judged by cycles of loading and unloading."""
_MOST_BLOCKS = 0.98
"""A line's axis counts the labels that made this share of its blocks, and of its survivors."""
_ONE_LABEL = 0.8
"""Growth that no request owns is put down to one label if that label's count explains this share of it."""
_LEVEL_PERIODS = 4
"""The level of short-lived blocks is averaged within each of this many parts of the run, and the highest is used."""
_KOLMOGOROV = 1.6
"""For n evenly spread points, Kolmogorov's statistic exceeds this divided by sqrt(n) about once in a hundred."""
_SURVIVORS_TO_TRY_AXES = 4
"""With fewer survivors, one measure of progress fits as well as another, so only the clock is tried."""
_SURVIVORS_TO_ATTRIBUTE = 8
"""From this many survivors, where they fall says whether requests, one label or the clock made them."""
_HEAVIEST_VOTERS = 16
"""A row's vote is capped at the weight of the lightest of this many heaviest rows."""
_MEDIAN_VOTES = 10
"""The cap on a row's vote is never under this many times the median weight."""
_MORE_UNEVEN = 2
"""Between the clock and the traffic, the default is overruled only if births are this many times as uneven along it."""
_AFTER_TRAFFIC = 0.1
"""A block born this many seconds after the last request is taken not to have been caused by the traffic."""


def distance_from_even(places: Array, weight: Array) -> float:
    """Kolmogorov's statistic: the largest gap between the blocks' running share and a straight line."""
    order = np.argsort(places)
    return float(np.abs(np.cumsum(weight[order]) / weight.sum() - np.minimum(places[order], 1)).max(initial=0))


def _commonest(labels: Array, votes: Array | None = None) -> set[int]:
    totals = np.bincount(labels + 1, votes)[1:]
    order = np.argsort(-totals, kind="stable")
    return set(order[: np.searchsorted(np.cumsum(totals[order]), _MOST_BLOCKS * totals.sum()) + 1].tolist())


class Judge:
    def __init__(self, lifetimes: Lifetimes, axes: Axes) -> None:
        self.lifetimes, self.axes = lifetimes, axes
        self.holders = Holders(lifetimes)
        self.holder_of = functools.cache(self._holder_of)
        tested = lifetimes.site[lifetimes.survives & ~lifetimes.start_up]
        self._z = z_for(int((np.bincount(tested) >= LEAST_INCREMENTS).sum()))

    def within(self, since: float, until: float = inf) -> "Judge":
        """A judge that considers only the part of the run between these times."""
        if since <= self.axes.since and until == inf:
            return self
        other = copy.copy(self)
        other.axes = Axes(self.lifetimes.capture, self.lifetimes.serving, since, until)
        return other

    def survivors(self, rows: Array) -> Array:
        return np.asarray(rows[self.lifetimes.survives[rows]])

    def level(self, rows: Array) -> float:
        return float(self.lifetimes.weight[self.survivors(rows)].sum())

    def births(self, rows: Array, axis: Axis) -> Array:
        lifetimes = self.lifetimes
        return axis.place(lifetimes.process[rows], (lifetimes.when if axis.labels else lifetimes.born)[rows])

    def _birth_epochs(self, rows: Array, axis: Axis) -> Array:
        return epochs_of(np.minimum(self.births(rows, axis), 1))

    def leaked(self, case: Case) -> Array:
        """The case's surviving rows, without those born before the leak began and those that may yet be freed."""
        rows, reading = self.survivors(case.rows), case.reading
        if not (case.verdict == "leak" or case.grew_like_a_leak) or (not reading.first and reading.young == ALIVE):
            return rows
        born = self._birth_epochs(rows, case.axis)
        chosen = rows[(born >= reading.first) & (born < reading.young)]
        return chosen if len(chosen) else rows

    def left_lately_by(self, case: Case) -> Array:
        """The rows that the current growth of the case, and of those joined to it, has left."""
        if case.along:
            return joined([self.leaked(one) for one in case.with_others()])
        return self.leaked(case) if case.verdict == "leak" else self.survivors(case.rows)

    def left_by(self, case: Case) -> Array:
        """The rows that add up to the size of the case's finding.

        What its lines left before the current growth may have another cause, such as a cache that filled. It counts if
        it has the leak's holder, as it does when only the pace has changed."""
        rows = self.left_lately_by(case)
        if case.verdict != "leak" or self.holders.held_by(holder := self.holder_of(case)).status != "held":
            return rows
        earlier = []
        for one in case.with_others():
            alive = self.survivors(one.rows)
            held = alive[self.holders.of_row[alive] == holder]
            earlier.append(held[self._birth_epochs(held, one.axis) < one.reading.first])
        return np.union1d(rows, joined(earlier))

    def _holder_of(self, case: Case) -> int:
        """The number of the main holder of what the case, and the cases joined to it, have leaked; or NONE."""
        if not self.holders.sightings:
            return NONE
        return self.holders.main_one(joined([self.leaked(one) for one in case.with_others()]))

    def is_recycled(self, case: Case) -> bool:
        return bool((self.lifetimes.flags[self.survivors(case.rows)] & Flag.RECYCLABLE).all())

    def _tally(self, rows: Array, axis: Axis) -> Tally:
        lifetimes = self.lifetimes
        processes = lifetimes.process[rows]
        born = self._birth_epochs(rows, axis)
        died = np.maximum(epochs_of(axis.place(processes, lifetimes.died[rows])), born)
        exposure = np.sum([self.axes.exposure(axis, process) for process in distinct(processes)], 0)
        first_class = np.full(len(lifetimes.capture.labels) + 1, -1)
        first_class[list(axis.labels)] = np.arange(len(axis.labels)) * len(Outcome)
        classes = first_class[lifetimes.label[rows]]
        classes = np.where(classes < 0, len(exposure) - 1, classes + lifetimes.outcome[rows])
        is_brief, in_passing = self._brief_blocks(rows, axis)
        died[is_brief] = born[is_brief]
        tally = Tally.of(born, died, classes, lifetimes.weight[rows], lifetimes.scale[rows], exposure)
        return replace(tally, in_passing=in_passing)

    def _brief_blocks(self, rows: Array, axis: Axis) -> tuple[Array, float]:
        """Returns a mask of the rows that lived for under an epoch, and the bytes that they held on average.

        This is only for thinned captures. Few such rows are left there and each is heavy, so one that happened to span
        the end of an epoch would look like a spike. Their level is found by Little's law instead: weight times
        lifetime.
        """
        lifetimes = self.lifetimes
        if not lifetimes.capture.is_thinned:
            return np.zeros(len(rows), bool), 0.0
        born = np.minimum(self.births(rows, axis), 1)
        life = np.maximum(axis.place(lifetimes.process[rows], lifetimes.died[rows]) - born, 0)
        is_brief = life < 1 / EPOCHS
        held = (lifetimes.weight[rows][is_brief] * life[is_brief]) * _LEVEL_PERIODS
        return is_brief, float(np.bincount((born[is_brief] * _LEVEL_PERIODS).astype(int), held).max(initial=0))

    def _horizon_from_before(self, rows: Array, axis: Axis) -> int:
        """The least horizon to use when only the end of a run is judged, or 0 for a whole run. It comes from the
        longest lifetime in the whole run, as a part cannot show lifetimes longer than itself."""
        lifetimes = self.lifetimes
        if not axis.since or not (life := lifetimes.longest_life[lifetimes.site[rows]].max()):
            return 0
        edges = axis.edges(int(lifetimes.process[rows[lifetimes.born[rows].argmax()]]))
        return survival.with_margin(int((edges[1:] > edges[-1] - life).sum()))

    def _interval(self, rows: Array) -> float:
        """The sampling interval that applied to these rows, in bytes, or 0 if their kind is not sampled."""
        lifetimes = self.lifetimes
        if ((lifetimes.kind[rows] > Kind.PYTHON) & (lifetimes.kind[rows] != Kind.POOLED)).all():
            return 0.0
        if lifetimes.capture.is_thinned:  # a leak's blocks were not thinned with the freed ones
            intervals = [lifetimes.capture.processes[at].interval for at in distinct(lifetimes.process[rows])]
            if not len(rows := self.survivors(rows)):
                return max(intervals)
        if not (total := lifetimes.weight[rows].sum()):
            return 0.0
        return float(lifetimes.variance[rows].sum() / total)

    def is_too_short(self, axis: Axis, processes: Array) -> bool:
        serving = self.lifetimes.serving
        is_settled = (serving.ready[processes] > serving.started[processes]).any()
        least = LEAST_REQUESTS if axis.by_requests else LEAST_SECONDS / 2 if is_settled else LEAST_SECONDS
        return axis.length(processes) < least

    def along(self, rows: Array, axis: Axis, least_horizon: int = 0) -> Case:
        """Judges the rows along the given axis."""
        if self.is_too_short(axis, self.lifetimes.process[rows]):
            return Case(rows, axis, Reading(Reason.YOUNG))
        if not axis.labels:
            # What came after the end of such an axis has no place on it.
            inside = rows[np.isfinite(self.births(rows, axis))]
            if not len(inside):
                return Case(rows, axis, Reading(Reason.THIN))
        tally = self._tally(rows if axis.labels else inside, axis)
        least_horizon = max(least_horizon, self._horizon_from_before(rows, axis))
        reading = model.read(tally, Sensitivity(self._interval(rows), self._z), least_horizon)
        has_rate = reading.reason.verdict != "bounded" and not reading.growth
        return Case(rows, axis, reading, tuple(rates.shares(tally, reading, axis.labels)) if has_rate else ())

    def _votes(self, rows: Array) -> Array:
        """Each row's weight, capped for use as a vote on which requests made the line's blocks.

        The cap keeps a few huge blocks from deciding alone. Many large blocks still outvote any number of tiny ones."""
        weight = self.lifetimes.weight[rows]
        usual_large = np.sort(weight)[-_HEAVIEST_VOTERS:][0]
        return np.asarray(np.minimum(weight, max(_MEDIAN_VOTES * np.median(weight), usual_large)) + 1e-9)

    def _are_of_requests(self, rows: Array) -> bool:
        votes = self._votes(rows)
        return bool(votes[self.lifetimes.label[rows] >= 0].sum() >= votes.sum() / 2)

    def _by_requests(self, rows: Array, least_horizon: int) -> Case:
        label, survivors = self.lifetimes.label, self.survivors(rows)
        labels = _commonest(label[rows])
        if len(survivors):
            labels |= _commonest(label[survivors], self._votes(survivors))
            labels |= _commonest(
                label[survivors[self.lifetimes.born[survivors] >= np.median(self.lifetimes.born[survivors])]]
            )
        return self.along(rows, self.axes.of_requests(tuple(sorted(labels))), least_horizon)

    def _unevenness(self, rows: Array, axis: Axis) -> float:
        return distance_from_even(self.births(rows, axis), self.lifetimes.weight[rows])

    def ended_idle(self, rows: Array) -> bool:
        """Whether the rows' processes ended idle, with no requests to show when their work was over."""
        return not self.axes.traffic_counts and self.axes.idle_share(self.lifetimes.process[rows]) > 1 / EPOCHS

    def unless_idle(self, at_work: Case, by_clock: Case) -> Case:
        """The case along an axis that ends with the work, made undecided if it is a leak that stopped too long ago.
        A leak stops growing when the work runs out, and so does a load that has finished."""
        if at_work.verdict != "leak":
            return at_work
        if by_clock.verdict == "bounded" or self.axes.idle_share(self.lifetimes.process[at_work.rows]) >= SETTLED:
            return replace(at_work, reading=replace(at_work.reading, reason=Reason.IDLE))
        return at_work

    def _by_time(self, rows: Array) -> Case:
        """Judges the rows by the clock. If there is no traffic, time at work, CPU time and cycles of loading are tried
        too, and of those that show a leak, the one along which the blocks are most evenly spread is used."""
        by_clock, survivors = self.along(rows, self.axes.clock), self.survivors(rows)
        if self.axes.traffic_counts or len(survivors) < _SURVIVORS_TO_TRY_AXES:
            return by_clock
        if by_clock.verdict == "leak" and not by_clock.reading.since:
            axes = []
        elif self.ended_idle(rows):
            axes = [self.axes.work, self.axes.cpu]
        else:
            axes = [] if by_clock.verdict == "bounded" else [self.axes.cpu]
        cases = [by_clock, *(self.unless_idle(self.along(rows, axis), by_clock) for axis in axes)]
        if self.level(rows) >= _LEAST_BY_CYCLES:
            cases.append(self.along(rows, self.axes.cycles))
        leaks = [case for case in cases if case.verdict == "leak"]
        otherwise = next((case for case in cases if case.reason == Reason.IDLE), by_clock)
        return min(leaks, key=lambda case: self._unevenness(survivors, case.axis), default=otherwise)

    def explaining_labels(self, rows: Array) -> list[regression.Share]:
        lifetimes, serving = self.lifetimes, self.lifetimes.serving
        born, weight = lifetimes.born[rows], lifetimes.weight[rows]
        return regression.explain(born, weight, self.axes.traffic_counts, serving.tree_first, serving.tree_last)

    def _by_traffic(self, rows: Array) -> Case:
        """Judges the rows along one label's requests if their count explains the growth, and otherwise along all."""
        by_all, survivors = self.along(rows, self.axes.traffic), self.survivors(rows)
        shares = self.explaining_labels(survivors) if len(survivors) >= _SURVIVORS_TO_ATTRIBUTE else []
        explained = shares[0].bytes_per_request * shares[0].requests if shares else 0
        # A label's axis stands still before its traffic begins, and so hides the lifetimes that were seen until then.
        young = survivors[self._birth_epochs(survivors, by_all.axis) >= by_all.reading.young]
        if explained >= _ONE_LABEL * self.level(rows) > self.level(young):
            by_label = self.along(rows, self.axes.traffic_with(shares[0].label))
            if by_label.verdict == "leak":
                return by_label
        return by_all

    def _outside_requests(self, rows: Array) -> Case:
        """Judges rows that no request owns. Their growth may follow the clock, or follow the traffic through a thread
        or process where requests are not marked."""
        lifetimes, by_clock, survivors = self.lifetimes, self._by_time(rows), self.survivors(rows)
        if not self.axes.traffic_counts or len(survivors) < _SURVIVORS_TO_TRY_AXES:
            return by_clock
        by_traffic = self._by_traffic(rows)
        if by_traffic.verdict != "leak" or (
            by_clock.verdict == "leak" and (lifetimes.stream[survivors] >= 0).mean() > 0.5
        ):
            return by_clock
        clock, traffic = (self._unevenness(survivors, axis) for axis in (self.axes.clock, by_traffic.axis))
        noise = _KOLMOGOROV / np.sqrt(min(len(survivors), 1000))
        if lifetimes.capture.outside_requests is not None:
            return by_clock if by_clock.verdict == "leak" and traffic > max(_MORE_UNEVEN * clock, noise) else by_traffic
        # Steady through the traffic and plainly still rising after it: the clock is the cause.
        late = lifetimes.born[survivors] > self.axes.traffic.end[lifetimes.process[survivors]] + _AFTER_TRAFFIC
        if late.sum() >= _SURVIVORS_TO_ATTRIBUTE:
            return by_clock
        return by_traffic if by_clock.verdict != "leak" or clock > max(_MORE_UNEVEN * traffic, noise) else by_clock

    def assess(self, rows: Array, least_horizon: int = 0) -> Case:
        """Judges the rows along whichever axis suits them: their own requests, the traffic, or time."""
        survivors = self.survivors(rows)
        if self._are_of_requests(survivors if len(survivors) >= _SURVIVORS_TO_ATTRIBUTE else rows):
            return self._by_requests(rows, least_horizon)
        case = self._outside_requests(rows)
        if case.verdict == "leak" and len(leaked := self.leaked(case)) and self._are_of_requests(leaked):
            by_requests = self._by_requests(rows, least_horizon)  # it shares its line with a background cache
            return by_requests if by_requests.verdict == "leak" else case
        return case
