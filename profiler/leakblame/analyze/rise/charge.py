"""What the kernel charged the tree over time, without page cache that it can take back."""

import numpy as np

from ...capture.format.image import Array
from ...capture.format.layout import Kind
from ..finding import Finding, Level
from ..ledger.beside import beside_the_processes, outside_the_samples
from ..ledger.entries import Ledger
from ..ledger.span import Span
from ..ledger.split import BLOCK_OVERHEAD
from ..ledger.touched import resident_shares
from ..tables.lifetimes import Lifetimes

_CHARGED = Kind.HEAP, Kind.PYTHON, Kind.MMAP, Kind.PINNED, Kind.SHM, Kind.SHM_POOL
_MOST_TIMES = 120


class Charge:
    """The charge at `times`, which run through the span, and what a set of rows has of it."""

    def __init__(self, lifetimes: Lifetimes, ledger: Ledger, span: Span, findings: list[Finding]) -> None:
        self._lifetimes, self._ledger = lifetimes, ledger
        sampled = ledger.resident.times[(ledger.resident.times > span.start) & (ledger.resident.times <= span.end)]
        wanted = np.linspace(sampled[0], span.end, _MOST_TIMES)
        self.times = np.append(
            span.start, sampled[np.unique(np.searchsorted(sampled, wanted).clip(0, len(sampled) - 1))]
        )
        ends = np.array([one.ended for one in lifetimes.capture.processes])
        is_shared = lifetimes.kind == Kind.SHM
        self._died = np.where(is_shared, lifetimes.died, np.minimum(lifetimes.died, ends[lifetimes.process]))
        is_charged = np.isin(lifetimes.kind, _CHARGED)
        overhead = lifetimes.scale * BLOCK_OVERHEAD * (lifetimes.kind <= Kind.PYTHON)
        self._weight = (lifetimes.weight * resident_shares(lifetimes, ledger) + overhead) * is_charged
        self.bytes = self._total(findings)

    def _total(self, findings: list[Finding]) -> Array:
        ledger, anonymous = self._ledger, self._ledger.resident.charged()
        total = self.at(anonymous)
        # Serving began between two samples. What has been allocated since tells how much of the step came after that.
        before = anonymous.bytes[max(np.searchsorted(anonymous.times, self.times[0], "right") - 1, 0)]
        in_the_heap = self.of_rows(np.flatnonzero(self._lifetimes.kind <= Kind.MMAP))
        total[0] = np.clip(total[1] - (in_the_heap[1] - in_the_heap[0]), min(before, total[1]), max(before, total[1]))
        total += [ledger.segments(time) for time in self.times]
        total += self.at(outside_the_samples(ledger))
        on_a_tmpfs = sum(
            (self.at(level) for one in findings if one.reason in ("files", "tmpfs") for level in one.levels), 0 * total
        )
        beside = {part: self.at(level) for part, level in beside_the_processes(ledger).items()}
        # A cgroup's own figure has the files already, but is older.
        beside["unexplained"] = np.where(
            on_a_tmpfs > 0,
            np.maximum(beside["unexplained"], beside["unexplained"][0] + on_a_tmpfs - on_a_tmpfs[0]),
            beside["unexplained"],
        )
        return np.asarray(total + sum(beside.values()))

    def at(self, level: Level) -> Array:
        return np.asarray(np.interp(self.times, *level))

    def from_snapshots(self, level: Level) -> Array:
        """The same as `at`, without what was measured before the start. The step from there is mostly start-up."""
        first = min(int(np.searchsorted(level.times, self.times[0])), len(level.times) - 1)
        return self.at(Level(level.times[first:], level.bytes[first:]))

    def of_rows(self, rows: Array) -> Array:
        return self._lifetimes.level(rows, self.times, self._weight, self._died)

    def variance(self, rows: Array) -> float:
        """The sampling variance of what these rows gained."""
        (start, end), born, died = self.times[[0, -1]], self._lifetimes.born[rows], self._died[rows]
        is_counted = ((born <= start) & (died > start)) != ((born <= end) & (died > end))
        return float(self._lifetimes.variance[rows[is_counted & (self._weight[rows] > 0)]].sum())

    def allocated(self, rows: Array) -> Array:
        """The same as `of_rows`, but with the pages that were never touched."""
        return self._lifetimes.level(rows, self.times, died=self._died)
