"""What the kernel charged the tree over time, without page cache that it can take back."""

import numpy as np

from ...capture.format.image import Array
from ...capture.format.layout import Flag, Kind
from ..finding import Finding, Level
from ..ledger.beside import beside_the_processes, outside_the_samples
from ..ledger.entries import Ledger
from ..ledger.span import Span
from ..ledger.split import BLOCK_OVERHEAD, TIME_TO_UNMAP
from ..ledger.touched import resident_shares
from ..tables.lifetimes import HOST_BLOCKS, ON_THE_HOST, Lifetimes, weights

_CHARGED = *ON_THE_HOST, Kind.SHM_POOL
_MOST_TIMES = 120
_PARTS = 6
"""The level at either end is told from that of passing requests by the samples in the nearest such part of the span."""


def _passing_rows(lifetimes: Lifetimes, times: Array) -> Array:
    """The blocks that were there at any of these times, and were freed with their requests. After an attach there are
    none, as the start has such blocks too, with no rows."""
    rows = lifetimes.capture.rows
    is_passing = np.searchsorted(times, rows["born"]) < np.searchsorted(times, rows["died"] + TIME_TO_UNMAP)
    is_passing &= (rows["died"] < np.inf) & (lifetimes.capture.manifest.mode != "attach")
    is_passing[lifetimes.index] = False
    rows = rows[is_passing]
    return np.asarray(rows[np.isin(rows["kind"], HOST_BLOCKS) & (rows["flags"] & Flag.FAILED == 0)])


def _held_at(rows: Array, time: float, lingering: float = 0) -> float:
    return float(weights(rows[(rows["born"] <= time) & (rows["died"] > time - lingering)]).sum())


class Charge:
    """The charge at `times`, which run through the span, and what a set of rows has of it."""

    def __init__(self, lifetimes: Lifetimes, ledger: Ledger, span: Span, findings: list[Finding]) -> None:
        self._lifetimes, self._ledger = lifetimes, ledger
        sampled = ledger.resident.times[(ledger.resident.times > span.start) & (ledger.resident.times <= span.end)]
        wanted = np.linspace(sampled[0], span.end, _MOST_TIMES)
        self.times = np.append(
            span.start, sampled[np.unique(np.searchsorted(sampled, wanted).clip(0, len(sampled) - 1))]
        )
        self._sampled_before = ledger.resident.times[ledger.resident.times <= span.start].max()
        ends = np.array([one.ended for one in lifetimes.capture.processes])
        is_shared = lifetimes.kind == Kind.SHM
        self._died = np.where(is_shared, lifetimes.died, np.minimum(lifetimes.died, ends[lifetimes.process]))
        is_charged = np.isin(lifetimes.kind, _CHARGED)
        overhead = lifetimes.scale * BLOCK_OVERHEAD * (lifetimes.kind <= Kind.PYTHON)
        self._weight = (lifetimes.weight * resident_shares(lifetimes, ledger) + overhead) * is_charged
        self._passing = _passing_rows(lifetimes, self.times)
        self.bytes = self._total(findings)
        lasting, first = self.of_rows(np.arange(len(self._weight))), np.arange(max(len(self.times) // _PARTS, 1))
        self.bytes[0] = self._without_passing(lasting, first)
        self.bytes[-1] = self._without_passing(lasting, -1 - first, is_last=True)

    def _at_the_start(self, anonymous: Level) -> float:
        """Serving began between two samples. What has been allocated since tells how much of the step came after."""
        lifetimes, times = self._lifetimes, np.array([self._sampled_before, *self.times[:2]])
        before, _, after = np.interp(times, *anonymous)
        lasting = np.diff(lifetimes.level(np.flatnonzero(lifetimes.kind <= Kind.MMAP), times, self._weight, self._died))
        most = float(np.clip(after - lasting[1], min(before, after), max(before, after)))
        # The first requests' blocks may be only partly resident, so no more is taken off than start-up leaves room for.
        brief = self._brief_at(times[[0, 2]], np.arange(len(lifetimes.capture.processes)))
        passing = max(brief[1] - brief[0], 0) + self.being_unmapped(times[2])
        return float(max(most - passing, min(most, before + max(lasting[0], 0))))

    def _without_passing(self, lasting: Array, near: Array, is_last: bool = False) -> float:
        """The charge at the first of the places `near` in `times`, without passing requests. Their blocks may be partly
        filled or partly unmapped, so the other places bound it from both sides. `lasting` is what the rows that
        outlived their requests held."""
        at = near[0]
        levels = self.bytes + lasting[at] - lasting
        lowered = levels[near] - [_held_at(self._passing, time) for time in self.times[near]]
        least = self.bytes[at] - _held_at(self._passing, self.times[at], TIME_TO_UNMAP)
        return float(max(min(levels[near].min(), lowered.max(initial=levels[0] if is_last else 0)), least))

    def being_unmapped(self, time: float) -> float:
        """What requests freed so shortly before this one of the `times` that it may still have been resident."""
        return _held_at(self._passing, time, TIME_TO_UNMAP) - _held_at(self._passing, time)

    def _brief_at(self, times: Array, processes: Array) -> Array:
        lifetimes, samples = self._lifetimes, self._lifetimes.capture.watched.samples
        rows = np.flatnonzero((lifetimes.kind <= Kind.PYTHON) & np.isin(lifetimes.process, processes))
        counted = np.interp(times, *self._ledger.resident.sum(samples["heap"] + samples["python"], processes))
        return np.asarray(counted - lifetimes.level(rows, times, died=self._died)).clip(0)

    def brief(self, processes: Array) -> Array:
        """What these processes hold in requests in flight, and in blocks too brief to have a row. Only the shims'
        totals count those."""
        times = np.append(self._sampled_before, self.times[1:])
        passing = self._passing[(self._passing["kind"] <= Kind.PYTHON) & np.isin(self._passing["process"], processes)]
        brief = self._brief_at(times, processes)
        brief[0] = min(brief[at] - _held_at(passing, self.times[at]) for at in (0, 1))
        brief[-1] -= _held_at(passing, times[-1])
        return brief.clip(0)

    def _total(self, findings: list[Finding]) -> Array:
        ledger, anonymous = self._ledger, self._ledger.resident.charged()
        total = self.at(anonymous)
        total[0] = self._at_the_start(anonymous)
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
