"""Growth in resident memory that no row accounts for. It may be a leak, so it prevents an all-clear."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Literal

import numpy as np

from ...capture.format.image import Array
from ...capture.format.layout import Kind
from ...capture.model import Process
from ...capture.stacks import Frame
from ...capture.watched import Residency, unused_bytes
from ...sizes import MIB
from ..evidence import Unseen
from ..finding import Amount, Finding, Level
from ..ledger.entries import Ledger
from ..tables import blame
from ..tables.lifetimes import TIME_TO_TOUCH, Lifetimes
from ..tables.pages import Pages
from ..tables.progress import Axes
from .watched import keeps_rising, rate_between

_LEAST = 16 * MIB
"""The fewest unexplained bytes that are reported. The ledger's parts are estimates, so a small remainder is normal."""
_LEAST_SHARE = 1 / 20
"""The growth must also be this share of the process's memory, as that remainder is larger in a larger process."""
_LEAST_SHARE_BY_SAMPLES = 1 / 5
"""The least share of resident memory that is reported from samples alone.
Samples are only as good as the shim's estimate of the live heap."""
_STILL_RISING = 1 / 8
"""Growth inside older memory counts only if this share of it came in the last third of the time, and in the later half
of the snapshots."""
_FILLED_EACH_SECOND, _LONGEST_FILLING = 256 * MIB, 10
"""A request's very large block takes longer to fill, up to this many seconds. Any other may be a reservation."""
_LEAST_READINGS = 3
"""The fewest snapshots or samples that can show growth: a first one, and two later ones so that a spike does not
count."""


def library_of(stack: Sequence[Frame]) -> str:
    """The file of the native code nearest to the allocation, if no Python code is nearer."""
    nearest = next((frame for frame in stack[::-1] if blame.owner(frame) >= blame.Owner.NATIVE), None)
    return nearest.module if nearest and nearest.language != "python" else ""


def _filling(rows: Array) -> Array:
    """The seconds that each of these large blocks is given to be filled."""
    by_size = np.minimum(rows["size"] / _FILLED_EACH_SECOND, _LONGEST_FILLING)
    return np.asarray(TIME_TO_TOUCH + by_size * (rows["request"] >= 0))


class _Growth:
    def __init__(self, lifetimes: Lifetimes, axes: Axes, ledger: Ledger, index: int) -> None:
        self._lifetimes, self._axes, self._ledger, self._index = lifetimes, axes, ledger, index
        self._process: Process = lifetimes.capture.processes[index]
        entries = [
            one for one in ledger.entries if index in one.processes and one.time >= lifetimes.serving.ready[index]
        ]
        self._times = np.array([entry.time for entry in entries])
        self._parts = [entry.processes[index] for entry in entries]
        self._seen = [next(one for one in e.snapshot.processes if one.pid == self._process.pid) for e in entries]
        self._least = max(_LEAST, self._parts[-1].total() * _LEAST_SHARE) if entries else _LEAST
        self._has_jvm_counters = self._process.pid in lifetimes.capture.watched.jvm["pid"]

    def _series(self, name: str) -> Array:
        return np.array([parts[name] for parts in self._parts], float)

    def _finding(self, growth: float, start: float, end: float, evidence: Unseen, kind: str = "mmap") -> Finding:
        return Finding(
            verdict="undecided",
            reason="unseen",
            evidence=evidence,
            kind=kind,
            pids=(self._process.pid,),
            amount=Amount.exactly(growth),
            rate=rate_between(self._axes, start, end, growth),
        )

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
        """A finding for growth that no row covers, as from raw system calls, a process without the shim, or a gap."""
        heap = self._series("unrecorded_heap")
        unseen = self._series("unexplained") + heap
        if len(unseen) < _LEAST_READINGS or (growth := unseen[-2:].min() - unseen[0]) < self._least:
            return None
        seen, kind = self._seen[-1], "heap" if heap[-1] - heap[0] > growth / 2 else "mmap"
        pieces = () if self._process.gaps else self._largest_without_rows(seen)
        arenas = int(((seen.pieces["role"] == "malloc") & (seen.pieces["start"] % (64 * MIB) == 0)).sum())
        evidence = Unseen(
            process=self._process,
            where="no-row",
            mappings=tuple((int(one["start"]), one["bytes"]) for one in pieces if one["bytes"] >= growth / 20),
            heap_parts=arenas + 1 if kind == "heap" and not self._process.recorded else 0,
        )
        return self._finding(growth, self._times[0], self._times[-1], evidence, kind)

    def _filled_since_first_seen(self) -> tuple[Array, int]:
        """For each snapshot, the resident bytes that large blocks have gained since each was first measured; and the
        stack that gained most. A large block's row tells when it was made, and not when its pages were touched."""
        rows = self._ledger.splitter.live_rows(self._index, self._times[-1])
        rows = rows[np.isin(rows["kind"], (Kind.HEAP, Kind.MMAP)) & (rows["size"] >= MIB)]
        filling = _filling(rows)
        at_first, totals = np.full(len(rows), np.nan), []
        for seen in self._seen:
            resident = Pages(seen.pieces).resident(rows["address"], rows["size"])
            # Only pages that a block gains after its time to be filled count as growth inside it.
            is_settled = rows["born"] < np.maximum(seen.time - filling, self._lifetimes.serving.ready[self._index])
            at_first = np.where(np.isnan(at_first) & is_settled, resident, at_first)
            totals.append(np.nansum(resident - at_first))
        return np.array(totals), int(np.bincount(rows["stack"], np.nan_to_num(resident - at_first), 1).argmax())

    def _up_to_date(self, level: Array) -> Level:
        """Carries growth back to the start of serving and on to its end, by the cheap samples outside the heap."""
        samples, end = self._lifetimes.capture.watched.samples, self._lifetimes.serving.intact[self._index]
        samples = samples[(samples["pid"] == self._process.pid) & (samples["time"] <= end)]
        later, outside = samples["time"] > self._times[-1], unused_bytes(samples)
        gained = outside[later] - np.interp(self._times[-1], samples["time"], outside)
        earlier = (samples["time"] >= self._lifetimes.serving.ready[self._index]) & (samples["time"] < self._times[0])
        lacking = np.minimum(outside[earlier] - np.interp(self._times[0], samples["time"], outside), 0)
        times = np.concatenate([samples["time"][earlier], self._times, samples["time"][later]])
        return Level(times, np.concatenate([level[0] + lacking, level, level[-1] + gained]))

    def inside_what_was_there(self) -> Finding | None:
        """A finding for growth inside stacks, static data, large blocks or a JVM.
        Such memory fills during any warm-up, so it must still be rising in the last third."""
        if len(self._times) < _LEAST_READINGS:
            return None
        filled, stack = self._filled_since_first_seen()
        series: dict[Literal["stacks", "static", "mappings", "jvm"], Array] = {
            "stacks": self._series("stacks"),
            "static": self._series("static"),
            "mappings": filled,
        }
        if not self._has_jvm_counters:
            series["jvm"] = self._series("jvm")
        name = max(series, key=lambda name: series[name][-1] - series[name][0])
        level, start, end = series[name], self._times[0], self._times[-1]
        growth, lately = level[-1] - level[0], level[-1] - np.interp(end - (end - start) / 3, self._times, level)
        # A pool that is filled and emptied by each request may have been seen empty first, and full last.
        swing = (np.maximum.accumulate(level) - level)[:-1].max()
        if (
            growth - swing < self._least
            or lately < _STILL_RISING * growth
            or level[-1] - level[len(level) // 2] < _STILL_RISING * growth
        ):
            return None
        evidence, frames = Unseen(process=self._process, where=name), self._lifetimes.capture.stacks.path(stack)
        finding = replace(self._finding(growth, start, end, evidence), levels=(self._up_to_date(level),))
        if name != "mappings":
            return finding
        evidence = replace(evidence, library=library_of(frames), is_steady=keeps_rising(*finding.levels[0]))
        return replace(finding, evidence=evidence, stack=tuple(blame.shown(frames)), site=blame.site_of(frames))

    def since_last_snapshot(self) -> Finding | None:
        """A finding for growth that only the cheap samples show, where snapshots were few, or after the last."""
        serving, samples = self._lifetimes.serving, self._lifetimes.capture.watched.samples
        since = self._times[-1] if len(self._times) >= _LEAST_READINGS else serving.ready[self._index]
        during = (samples["time"] >= since) & (samples["time"] <= serving.intact[self._index])
        samples = samples[during & (samples["pid"] == self._process.pid)]
        if len(samples) < _LEAST_READINGS or self._has_jvm_counters:
            return None
        resident = samples["anonymous"] - samples["anonymous"][0]
        # Use the highest recorded total so far, since what has been freed may still be resident.
        recorded = sum(np.maximum.accumulate(samples[name] - samples[name][0]) for name in ("heap", "python", "mmap"))
        rows = self._ledger.splitter.live_rows(self._index, samples["time"][0])
        being_filled = rows["size"][
            (rows["size"] >= MIB) & (rows["request"] >= 0) & (rows["born"] + _filling(rows) > samples["time"][0])
        ]
        growth = float((resident - recorded)[-2:].min() - being_filled.sum())
        if growth < max(_LEAST, samples["anonymous"][-1] * _LEAST_SHARE_BY_SAMPLES):
            return None
        return self._finding(growth, since, samples["time"][-1], Unseen(process=self._process, where="unmeasured"))


def find_unseen_growth(lifetimes: Lifetimes, axes: Axes, ledger: Ledger, retaining: set[int]) -> Iterator[Finding]:
    """Yields at most one finding of unseen growth for each process.
    `retaining` has the PIDs whose allocator is known to keep what was freed."""
    sampled = set(lifetimes.capture.watched.samples["pid"].tolist())
    for index, process in enumerate(lifetimes.capture.processes):
        if lifetimes.serving.lasting[index] and process.pid in sampled and not process.replaced_by_exec:
            growth = _Growth(lifetimes, axes, ledger, index)
            finding = growth.where_no_row_lies() or growth.inside_what_was_there()
            if finding or (process.pid not in retaining and (finding := growth.since_last_snapshot())):
                yield finding
