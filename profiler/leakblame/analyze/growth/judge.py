"""What every step of judging shares: the rows, their holders, the axes, and which rows a case has left."""

import copy
import functools
from math import inf

import numpy as np

from ...capture.format.image import Array
from ...capture.format.layout import Flag
from ..evidence import HeldBy
from ..holders.matching import NONE
from ..holders.table import Holders
from ..stats.grouping import joined
from ..stats.intervals import z_for
from ..stats.tally import ALIVE, epochs_of
from ..stats.trend import LEAST_INCREMENTS
from ..tables.connections import Connections
from ..tables.lifetimes import Lifetimes
from ..tables.progress import Axes, Axis
from .case import Case


class Judge:
    def __init__(self, lifetimes: Lifetimes, axes: Axes) -> None:
        self.lifetimes, self.axes = lifetimes, axes
        self.holders = Holders(lifetimes)
        self.holder_of = functools.cache(self._holder_of)
        self.callers = functools.cache(self._callers)
        tested = lifetimes.site[lifetimes.survives & ~lifetimes.start_up]
        self.connections = Connections(lifetimes.capture, lifetimes.serving)
        self.z = z_for(int((np.bincount(tested) >= LEAST_INCREMENTS).sum()))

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

    def birth_epochs(self, rows: Array, axis: Axis) -> Array:
        return epochs_of(np.minimum(self.births(rows, axis), 1))

    def leaked(self, case: Case) -> Array:
        """The case's surviving rows, without those born before the leak began and those that may yet be freed."""
        rows, reading = self.survivors(case.rows), case.reading
        if not case.grew_like_a_leak or (not reading.first and reading.young == ALIVE):
            return rows
        born = self.birth_epochs(rows, case.axis)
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
            earlier.append(held[self.birth_epochs(held, one.axis) < one.reading.first])
        return np.union1d(rows, joined(earlier))

    def _holder_of(self, case: Case) -> int:
        """The number of the main holder of what the case, and the cases joined to it, have leaked; or NONE."""
        if not self.holders.sightings:
            return NONE
        return self.holders.main_one(joined([self.leaked(one) for one in case.with_others()]))

    def held_by(self, case: Case) -> HeldBy:
        return self.holders.held_by(self.holder_of(case))

    def _callers(self, case: Case) -> list[int]:
        """The case's heaviest chain of callers, outermost first."""
        lifetimes, rows = self.lifetimes, self.survivors(case.rows)
        rows = rows if len(rows) else case.rows
        chains = lifetimes.blame.chain_of[lifetimes.stack[rows]]
        return lifetimes.blame.chains.lineage(int(np.bincount(chains, lifetimes.weight[rows]).argmax()))

    def is_recycled(self, case: Case) -> bool:
        rows = self.survivors(case.rows)
        return bool((self.lifetimes.flags[rows if len(rows) else case.rows] & Flag.RECYCLABLE).all())
