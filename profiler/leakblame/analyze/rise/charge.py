"""What the kernel charged the tree over time, without page cache that it can take back."""

import numpy as np

from ...capture.format.image import Array
from ...capture.format.layout import Kind
from ..finding import Finding, Level
from ..ledger.entries import Entry, Ledger
from ..ledger.span import Span
from ..ledger.split import BLOCK_OVERHEAD
from ..stats.grouping import groups
from ..tables.lifetimes import TIME_TO_TOUCH, Lifetimes
from ..tables.pages import Pages

_CHARGED = Kind.HEAP, Kind.PYTHON, Kind.MMAP, Kind.PINNED, Kind.SHM, Kind.SHM_POOL
_MOST_TIMES = 120
_SPANS_PAGES = 16 << 10
"""A block of this size may have pages that were never touched, and that the kernel has not charged."""


def _steadied(ledger: Ledger, values: list[float]) -> Level:
    """A level from a value for each entry. A snapshot takes time, in which a temporary buffer may come or go, so each
    is the median of itself and its neighbours."""
    padded = np.pad(values or [0.0], 1, "edge")
    times = np.array([entry.time for entry in ledger.entries] or [0.0])
    return Level(times, np.median([padded[:-2], padded[1:-1], padded[2:]], axis=0))


def _outside_the_samples(entry: Entry) -> float:
    """What a snapshot shows, and the samples' anonymous bytes lack."""
    return sum(one.jvm + one.pieces["bytes"][one.pieces["role"] == "shared"].sum() for one in entry.snapshot.processes)


def beside_the_processes(ledger: Ledger) -> dict[str, Level]:
    """What a cgroup is charged for beyond the processes' own pages, if it holds only the tree. By part of the
    ledger."""

    # In a PID namespace, cgroup v1 does not list the other processes that it holds.
    first = ledger.first
    is_its_own = bool(
        first
        and first.source == "cgroup"
        and first.parts["unexplained"] < (first.charged - first.parts["page_cache"]) / 2
    )

    def beside(entry: Entry, part: str) -> float:
        in_processes = sum(parts[part] for parts in entry.processes.values())
        tables = sum(one.page_tables for one in entry.snapshot.processes) if part == "kernel" else 0
        # The shim's files are in `leakblame`, and for a cgroup in the page cache too. `unexplained` has made up for
        # that.
        files = sum(one.own for one in entry.snapshot.processes) if part == "unexplained" else 0
        return entry.parts[part] - in_processes - tables + files if is_its_own else 0

    parts = "kernel", "leakblame", "unexplained"
    return {part: _steadied(ledger, [beside(entry, part) for entry in ledger.entries]) for part in parts}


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
        self._weight = (lifetimes.weight * self._resident_shares() + overhead) * is_charged
        self.bytes = self._total(findings)

    def _total(self, findings: list[Finding]) -> Array:
        ledger, anonymous = self._ledger, self._ledger.resident.charged()
        total = self.at(anonymous)
        # Serving began between two samples. What has been allocated since tells how much of the step came after that.
        before = anonymous.bytes[max(np.searchsorted(anonymous.times, self.times[0], "right") - 1, 0)]
        in_the_heap = self.of_rows(np.flatnonzero(self._lifetimes.kind <= Kind.MMAP))
        total[0] = np.clip(total[1] - (in_the_heap[1] - in_the_heap[0]), min(before, total[1]), max(before, total[1]))
        total += [ledger.segments(time) for time in self.times]
        total += self.at(_steadied(ledger, [*map(_outside_the_samples, ledger.entries)]))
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

    def _resident_shares(self) -> Array:
        """For each row, the share of it that is resident. A heap block that the last snapshot of its process did not
        see is taken to be like those from its stack that it did."""
        lifetimes, capture = self._lifetimes, self._lifetimes.capture
        large = np.flatnonzero((lifetimes.kind == Kind.HEAP) & (lifetimes.size >= _SPANS_PAGES))
        shares, known = np.ones(len(lifetimes.index)), np.zeros(len(lifetimes.index), bool)
        newest = {at: entry for entry in self._ledger.entries for at in entry.processes}
        for rows in groups(lifetimes.process[large], large):
            if entry := newest.get(index := int(lifetimes.process[rows[0]])):
                seen = next(one for one in entry.snapshot.processes if one.pid == capture.processes[index].pid)
                rows = rows[(lifetimes.born[rows] < seen.time - TIME_TO_TOUCH) & (lifetimes.died[rows] > seen.time)]
                pages, address = Pages(seen.pieces), capture.rows["address"][lifetimes.index[rows]]
                resident = pages.mapped(address, lifetimes.size[rows])
                shares[rows], known[rows] = np.minimum(resident / lifetimes.size[rows], 1), True
        stack = np.unique(lifetimes.stack[large], return_inverse=True)[1]
        total, count = np.bincount(stack, (shares * known)[large]), np.bincount(stack, known[large])
        shares[large] = np.where(known[large], shares[large], np.where(count, total / np.maximum(count, 1), 1)[stack])
        return shares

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
