"""Resident memory that rose, and that no row accounts for. Beside it there can be no all-clear."""

from collections.abc import Iterator

import numpy as np

from ..capture.header import Kind
from ..capture.image import Array
from ..capture.model import Process
from ..capture.watched import Residency
from ..sizes import MIB, format_size
from .axes import Axes
from .finding import Finding
from .kept import Kept
from .ledger import Ledger
from .outside import add_rates
from .pages import Pages

_LEAST = 16 * MIB
_LEAST_SHARE = 1 / 20
_LEAST_SHARE_BY_SAMPLES = 1 / 5
"""Of resident memory. Samples are only as good as the shim's estimate of the live heap."""
_TIME_TO_TOUCH = 0.2
_ADVICE = {
    "mappings": "An allocator or a runtime of its own is filling a block that it took earlier. Use its own profiler.",
    "stacks": "Threads are piling up, or were never joined. `leakblame top` shows their count.",
    "static": "A static buffer is filling. It can grow no larger than it was declared.",
    "jvm": "The JVM publishes no counters. Remove -XX:+PerfDisableSharedMem or -XX:-UsePerfData.",
}


class _Growth:
    def __init__(self, kept: Kept, axes: Axes, ledger: Ledger, index: int) -> None:
        self._kept, self._axes, self._ledger, self._index = kept, axes, ledger, index
        self._process: Process = kept.capture.processes[index]
        entries = [one for one in ledger.entries if index in one.processes and one.time >= kept.serving.ready[index]]
        self._times = np.array([entry.time for entry in entries])
        self._parts = [entry.processes[index] for entry in entries]
        self._seen = [next(one for one in e.snapshot.processes if one.pid == self._process.pid) for e in entries]
        self._least = max(_LEAST, self._parts[-1].total() * _LEAST_SHARE) if entries else _LEAST
        self._has_jvm_counters = self._process.pid in kept.capture.watched.jvm["pid"]

    def _series(self, name: str) -> Array:
        return np.array([parts[name] for parts in self._parts], float)

    def _finding(self, growth: float, start: float, end: float, advice: str) -> Finding:
        process = self._process
        finding = Finding("undecided", "mmap", process.pid, round(growth), "", advice, reason="unseen")
        rate = add_rates(self._axes, finding, start, end, growth)
        where = "while it was not being recorded" if process.gaps else "where no hook sees"
        finding.summary = f"{process.name} ({process.pid}) grew by {format_size(growth)}, {rate}, {where}"
        if process.gaps:
            finding.advice = "Record it again, with no gap."
        return finding

    def _largest_without_rows(self, seen: Residency) -> Array:
        rows = self._ledger.splitter.live_rows(self._index, seen.time)
        roles = ("other", "shared", "own") if self._process.recorded else ("other", "shared", "own", "malloc")
        pieces = np.sort(seen.pieces[np.isin(seen.pieces["role"], roles)], order="bytes")[::-1][:50]
        covered = [
            rows["size"][(rows["address"] >= p["start"] - 4096) & (rows["address"] < p["start"] + p["length"])].sum()
            for p in pieces
        ]
        return np.asarray(pieces[np.array(covered) < pieces["bytes"] / 2][:3])

    def where_no_row_lies(self) -> Finding | None:
        """Raw system calls, a process without the shim, or a gap."""
        heap = self._series("unrecorded_heap")
        unseen = self._series("unexplained") + heap
        if len(unseen) < 3 or (growth := unseen[-2:].min() - unseen[0]) < self._least:
            return None
        advice = "It maps memory by raw system calls, as Go's runtime does. Use that runtime's own profiler."
        finding, seen = self._finding(growth, self._times[0], self._times[-1], advice), self._seen[-1]
        if not self._process.gaps:
            finding.details = [
                f"{format_size(piece['bytes'])} is in the mapping at {int(piece['start']):#x}."
                for piece in self._largest_without_rows(seen)
                if piece["bytes"] >= growth / 20
            ]
        finding.kind = "heap" if heap[-1] - heap[0] > growth / 2 else "mmap"
        if not self._process.recorded:
            finding.advice = "Record it with the shim to tell a leak from retention."
            if finding.kind == "heap":
                arenas = int(((seen.pieces["role"] == "malloc") & (seen.pieces["start"] % (64 * MIB) == 0)).sum())
                finding.details.append(
                    f"The growth is in glibc's heap, which has {arenas + 1} part{'s' * bool(arenas)}."
                )
                finding.advice += " If MALLOC_ARENA_MAX=1 and MALLOC_MMAP_THRESHOLD_=131072 cure it, it was retention."
        return finding

    def _filled_since_first_seen(self) -> Array:
        """A large block's row tells when it was made, and not when its pages were touched."""
        rows = self._ledger.splitter.live_rows(self._index, self._times[-1])
        rows = rows[np.isin(rows["kind"], (Kind.HEAP, Kind.MMAP)) & (rows["size"] >= MIB)]
        at_first, totals = np.full(len(rows), np.nan), []
        for seen in self._seen:
            resident = Pages(seen.pieces).resident(rows["address"], rows["size"])
            at_first = np.where(np.isnan(at_first) & (rows["born"] < seen.time - _TIME_TO_TOUCH), resident, at_first)
            totals.append(np.nansum(resident - at_first))
        return np.array(totals)

    def inside_what_was_there(self) -> Finding | None:
        """Such memory fills during any warm-up, so it must still be rising in the last third."""
        if len(self._times) < 3:
            return None
        series = {name: self._series(name) for name in ("stacks", "static")} | {
            "mappings": self._filled_since_first_seen()
        }
        if not self._has_jvm_counters:
            series["jvm"] = self._series("jvm")
        name = max(series, key=lambda name: series[name][-1] - series[name][0])
        level, start, end = series[name], self._times[0], self._times[-1]
        growth, lately = level[-1] - level[0], level[-1] - np.interp(end - (end - start) / 3, self._times, level)
        if growth < self._least or lately < growth / 8 or level[-1] - level[len(level) // 2] < growth / 8:
            return None
        return self._finding(growth, start, end, _ADVICE[name])

    def since_last_snapshot(self) -> Finding | None:
        """By the cheap samples, for a run that had few snapshots or that grew after the last."""
        serving, samples = self._kept.serving, self._kept.capture.watched.samples
        since = self._times[-1] if len(self._times) >= 3 else serving.ready[self._index]
        during = (samples["time"] >= since) & (samples["time"] <= serving.intact[self._index])
        samples = samples[during & (samples["pid"] == self._process.pid)]
        if len(samples) < 3 or self._has_jvm_counters:
            return None
        resident = samples["anonymous"] - samples["anonymous"][0]
        # At its highest so far, since what has been freed may still be resident.
        recorded = sum(np.maximum.accumulate(samples[name] - samples[name][0]) for name in ("heap", "python", "mmap"))
        growth = float((resident - recorded)[-2:].min())
        if growth < max(_LEAST, samples["anonymous"][-1] * _LEAST_SHARE_BY_SAMPLES):
            return None
        return self._finding(growth, since, samples["time"][-1], "Record for longer, so that it is measured by part.")


def find_unseen_growth(kept: Kept, axes: Axes, ledger: Ledger, retaining: set[int]) -> Iterator[Finding]:
    """At most one for each process. `retaining` has the PIDs whose allocator is known to keep what was freed."""
    sampled = set(kept.capture.watched.samples["pid"].tolist())
    for index, process in enumerate(kept.capture.processes):
        if kept.serving.lasting[index] and process.pid in sampled and not process.replaced_by_exec:
            growth = _Growth(kept, axes, ledger, index)
            finding = growth.where_no_row_lies() or growth.inside_what_was_there()
            if finding or (process.pid not in retaining and (finding := growth.since_last_snapshot())):
                yield finding
