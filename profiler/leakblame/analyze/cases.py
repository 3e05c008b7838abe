"""Judges one group of rows: picks its axis, reads its shape, and weighs what else is known of it."""

from dataclasses import dataclass, field, replace
from math import inf

import numpy as np

from ..capture.image import Array
from ..capture.model import Event, Flag
from . import amortized, shape
from .axes import Axes, Axis
from .kept import Kept
from .shape import Reason, Shape
from .turnover import is_turnover

LEAST_REQUESTS = 12
LEAST_SECONDS = 2
"""Halved once requests show that start-up is over."""
SMALLEST_LEAK = 8 << 10
_LEAST_BY_CYCLES = 4 << 20
_START_UP_SECONDS = 10
_JVM_WARM_UP = 64 << 20
"""Its compilers, monitors and classes grow for many minutes, by up to about this much."""


@dataclass
class Case:
    rows: Array
    """Indices into Kept."""
    axis: Axis
    shape: Shape
    is_chain: bool = False
    stack_ends_at: int | None = None
    """A chain of callers, when the rows have many sites."""
    along: list["Case"] = field(default_factory=list)
    """Other cases with the same cause."""
    grew_like_a_leak: bool = False
    """It had the evidence of a leak, before something else was found that could explain it."""

    @property
    def verdict(self) -> str:
        return self.shape.verdict

    def explain(self, reason: Reason) -> None:
        self.grew_like_a_leak |= self.verdict == "leak"
        self.shape = replace(self.shape, reason=reason)

    def with_others(self) -> list["Case"]:
        return [self, *(case for other in self.along for case in other.with_others())]


class Judge:
    def __init__(self, kept: Kept, axes: Axes) -> None:
        self.kept, self.axes = kept, axes
        events = kept.capture.events
        self._garbage_stacks = events["stack"][events["type"] == Event.GARBAGE]
        collections = events[events["type"] == Event.FULL_COLLECTION]
        self.last_collection = np.full(len(kept.capture.processes), -inf)
        np.maximum.at(self.last_collection, collections["process"], collections["time"])

    def survivors(self, rows: Array) -> Array:
        return np.asarray(rows[self.kept.survives[rows]])

    def level(self, rows: Array) -> float:
        return float(self.kept.weight[self.survivors(rows)].sum())

    def _request_axis(self, rows: Array) -> Axis | None:
        kept = self.kept
        survivors = self.survivors(rows)
        basis = survivors if len(survivors) >= shape.LEAST_SAMPLES or len(survivors) == len(rows) else rows
        # No few blocks may outvote the rest. Many large ones do, beside however many crumbs.
        weight = kept.weight[basis]
        usual_large = np.sort(weight)[-2 * shape.LEAST_SAMPLES :][0]
        votes = np.minimum(weight, max(10 * np.median(weight), usual_large)) + 1e-9
        by_label = np.bincount(kept.label[basis] + 1, votes)
        if by_label[0] > 0.5 * votes.sum():
            return None
        order = np.argsort(-by_label[1:])
        needed = np.searchsorted(np.cumsum(by_label[1:][order]), 0.95 * by_label[1:].sum()) + 1
        labels = tuple(sorted(order[:needed].tolist()))
        axis = self.axes.of_requests(labels)
        if votes[kept.failed[basis]].sum() >= 0.95 * by_label[1:].sum():
            share = self.axes.served(axis, kept.process[basis], True) / max(
                self.axes.served(axis, kept.process[basis]), 1
            )
            if share ** len(np.unique(kept.request[basis])) < 0.001:
                return self.axes.of_requests(labels, True)
        return axis

    def births(self, rows: Array, axis: Axis) -> Array:
        return axis.place(self.kept.process[rows], (self.kept.when if axis.labels else self.kept.born)[rows])

    def _shape(self, rows: Array, axis: Axis) -> Shape:
        kept, processes = self.kept, self.kept.process[rows]
        settled = (kept.serving.ready[processes] > kept.serving.started[processes]).any()
        least = LEAST_REQUESTS if axis.by_requests else LEAST_SECONDS / (1 + settled)
        if axis.length(processes) < least:
            return Shape(Reason.YOUNG)
        born = self.births(rows, axis)
        died = np.maximum(axis.place(processes, kept.died[rows]), born)
        found = shape.judge(born, died, kept.weight[rows], kept.variance[rows])
        return replace(found, reason=Reason.THIN) if found.verdict == "leak" and found.growth < SMALLEST_LEAK else found

    def _outside_requests(self, rows: Array) -> Case:
        """Growth may follow the clock, or the traffic through a thread or process that is not marked."""
        by_clock = Case(rows, self.axes.clock, self._shape(rows, self.axes.clock))
        if not self.axes.traffic_counts:
            if by_clock.verdict != "leak" and self.level(rows) >= _LEAST_BY_CYCLES:
                by_cycles = Case(rows, self.axes.cycles, self._shape(rows, self.axes.cycles))
                return by_cycles if by_cycles.verdict == "leak" else by_clock
            return by_clock
        by_traffic = Case(rows, self.axes.traffic, self._shape(rows, self.axes.traffic))
        if by_traffic.verdict != "leak":
            return by_clock
        survivors = self.survivors(rows)
        clock, traffic = (
            shape.distance_from_even(self.births(survivors, axis), self.kept.weight[survivors])
            for axis in (self.axes.clock, self.axes.traffic)
        )
        noise = 1.6 / np.sqrt(min(len(survivors), 1000))
        if self.kept.capture.outside_requests is not None:
            return by_clock if by_clock.verdict == "leak" and traffic > max(2 * clock, noise) else by_traffic
        # Steady through the traffic and plainly still rising after it: the clock is the cause.
        late = self.kept.born[survivors] > self.axes.traffic.end[self.kept.process[survivors]] + 0.1
        if late.sum() >= shape.LEAST_SAMPLES:
            return by_clock
        return by_traffic if by_clock.verdict != "leak" or clock > max(2 * traffic, noise) else by_clock

    def assess(self, rows: Array) -> Case:
        axis = self._request_axis(rows)
        case = Case(rows, axis, self._shape(rows, axis)) if axis else self._outside_requests(rows)
        if reason := self._explanation(case):
            case.explain(reason)
        return case

    def assess_chain(self, rows: Array) -> Case:
        kept = self.kept
        marked = (kept.label[rows] >= 0).mean() > 0.5
        labels = tuple(np.unique(kept.label[rows][kept.label[rows] >= 0]).tolist())
        axes = [self.axes.of_requests(labels)] if marked else [self.axes.clock, self.axes.traffic]
        cases = []
        for axis in axes:
            young = axis.length(kept.process[rows]) < (LEAST_REQUESTS if axis.by_requests else LEAST_SECONDS)
            places = np.minimum(self.births(rows, axis), 1)
            found = Shape(Reason.YOUNG) if young else amortized.judge_chain(places, kept.size[rows])
            cases.append(Case(rows, axis, found, is_chain=True))
        return next((case for case in cases if case.verdict == "leak"), cases[0])

    def _may_be_warming(self, case: Case) -> bool:
        kept, rows = self.kept, self.survivors(case.rows)
        if case.axis.labels or not len(rows):
            return False
        site = kept.blame.sites[int(np.bincount(kept.site[rows], kept.weight[rows]).argmax())]
        if site and site.module.endswith("/libjvm.so"):
            return self.level(rows) < _JVM_WARM_UP
        # With no request to show that start-up is over, a short run must grow like clockwork.
        short = not self.axes.traffic_counts and self.axes.clock.length(kept.process[rows]) < _START_UP_SECONDS
        if not short or case.axis is not self.axes.clock:
            return False
        born = self.births(rows, case.axis)
        late = born > max(case.shape.since, 0.25)
        start = born[late].min(initial=1)
        return (
            start < 1 and shape.distance_from_even((born[late] - start) / (1 - start), kept.weight[rows][late]) > 0.25
        )

    def _explanation(self, case: Case) -> Reason | None:
        """What the shape alone cannot show."""
        kept, rows = self.kept, case.rows
        collected = kept.flags[rows] & Flag.COLLECTED != 0
        weight, alive = kept.weight[rows], kept.survives[rows]
        if case.shape.reason in (Reason.SAWTOOTH, Reason.EVICTS):
            return Reason.GARBAGE if weight[~alive & collected].sum() > weight[~alive].sum() / 2 else None
        level = weight[alive].sum()
        if case.verdict == "bounded" or not level:
            return None
        if case.verdict == "leak" and is_turnover(kept, rows[alive]):
            return Reason.MAYBE_REPLACING
        if case.verdict == "leak" and kept.family[rows[0]] == 0 and self._may_be_warming(case):
            return Reason.MAYBE_WARMING
        old = kept.born[rows] < self.last_collection[kept.process[rows]]
        if weight[alive & collected].sum() > level / 2:
            # Collected at exit: garbage all along, unless it outlived a full collection while serving.
            events = kept.capture.events
            full = events[(events["type"] == Event.FULL_COLLECTION)]
            full = full[full["time"] < kept.serving.last[full["process"]]]
            before = np.full(len(self.last_collection), -inf)
            np.maximum.at(before, full["process"], full["time"])
            if weight[alive & (kept.born[rows] < before[kept.process[rows]] - 0.05)].sum() < level / 8:
                return Reason.GARBAGE
        elif weight[alive & old].sum() < level / 8 and np.isin(kept.stack[rows], self._garbage_stacks).mean() > 0.5:
            return Reason.GARBAGE if (collected & ~alive).any() and old.any() else Reason.MAYBE_GARBAGE
        if weight[alive & (kept.died[rows] < kept.serving.idle_until[kept.process[rows]])].sum() > level / 2:
            return Reason.RELEASED
        return None
