"""Where all that the kernel charges has gone, at each of the watcher's snapshots."""

import itertools
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field

import numpy as np

from ...capture.format.layout import Kind
from ...capture.model import Capture
from ...capture.watched import Snapshot
from ..finding import Level
from ..tables.lifetimes import weights
from ..tables.serving import Serving
from .resident import Resident
from .split import Splitter

PARTS = (
    "before_attach",
    "heap",
    "python",
    "allocator",
    "unrecorded_heap",
    "mmap",
    "stacks",
    "static",
    "jvm",
    "shm",
    "pinned",
    "page_cache",
    "kernel",
    "leakblame",
    "unexplained",
)
_MOST_ENTRIES = 32
"""About this many snapshots, evenly spread, are split into parts, as each split scans the rows."""
_FREED_IN_PASSING = 0.05
"""A snapshot taken after a stop signal still counts if at most this share of the memory had been freed by then."""
_OLDER_THAN_THE_ATTACH = ("kept_heap", "unexplained")


@dataclass
class Entry:
    time: float
    charged: int
    parts: dict[str, int]
    """Bytes by part. With the unexplained part, they add up to `charged`."""
    source: str
    """`cgroup`, or `tree` when the cgroup holds other processes too."""
    processes: dict[int, Counter[str]] = field(repr=False)
    snapshot: Snapshot = field(repr=False)


def _has_the_cgroup_to_itself(snapshot: Snapshot) -> bool:
    return snapshot.cgroup is not None and not snapshot.others and bool(np.isfinite(snapshot.cgroup["use"]))


class Ledger:
    def __init__(self, capture: Capture, serving: Serving) -> None:
        self._capture, self._end, self.splitter = capture, serving.tree_end, Splitter(capture)
        self.resident = Resident(capture)
        self._before: dict[int, Counter[str]] = {}
        self._beyond_the_parts = 0
        self._shared = capture.rows[capture.rows["kind"] == Kind.SHM]
        snapshots = self._while_serving(serving)
        ready = serving.tree_first if serving.tree_first < np.inf else 0
        first_serving = next((one for one in snapshots if one.time >= ready), None)
        # Use the same source for the total throughout, or the switch would look like growth. If an outside process is
        # in the cgroup only briefly, just those snapshots are dropped.
        ends = [one for one in (first_serving, *snapshots[-1:]) if one]
        self._by_cgroup = all(map(_has_the_cgroup_to_itself, ends))
        snapshots = [one for one in snapshots if not self._by_cgroup or _has_the_cgroup_to_itself(one)]
        chosen = np.unique(np.linspace(0, len(snapshots) - 1, min(len(snapshots), _MOST_ENTRIES)).round().astype(int))
        shown = (one for at, one in enumerate(snapshots) if at in chosen or one is first_serving)
        self.entries = [self._entry(snapshot) for snapshot in shown]
        self.last = self.entries[-1] if self.entries else None
        self.first = next((entry for entry in self.entries if entry.time >= ready), self.last)
        """The first entry once start-up was over."""

    def _while_serving(self, serving: Serving) -> list[Snapshot]:
        """The snapshots from before shutdown began, which frees what leaked. Failing those, the first snapshot."""
        watched = self._capture.watched
        end = serving.intact.max(initial=0) if watched.stopping == np.inf else watched.stopping
        snapshots = [one for one in watched.snapshots if one.time <= end]
        if watched.stopping < np.inf:
            late = [one for one in watched.snapshots if one.time > end]
            # A server that drains serves on after the signal.
            intact = itertools.takewhile(lambda one: self._is_intact(one, max(end, serving.tree_last)), late)
            snapshots += [one for at, one in enumerate(intact) if not at or one.time <= serving.tree_last]
        elif whole := [at for at, one in enumerate(snapshots) if self._is_whole(one, serving)]:
            snapshots = snapshots[: whole[-1] + 1]
        return snapshots or watched.snapshots[:1]

    def _is_intact(self, snapshot: Snapshot, since: float) -> bool:
        """Whether shutdown had freed little, and ended no process, between `since` and the snapshot. The stop signal is
        not delayed for the snapshot, so the snapshot may come too late."""
        capture, rows = self._capture, self._capture.rows
        alive = {one.pid for one in capture.processes if one.started < since - 1 and since < one.ended}
        freed = rows[(rows["born"] <= since) & (rows["died"] > since) & (rows["died"] <= snapshot.time)]
        freed = freed[(freed["kind"] <= Kind.PYTHON) | (freed["kind"] == Kind.SHM)]
        is_little = weights(freed).sum() <= _FREED_IN_PASSING * sum(seen.pss for seen in snapshot.processes)
        return bool(is_little and alive <= {seen.pid for seen in snapshot.processes})

    @staticmethod
    def _is_whole(snapshot: Snapshot, serving: Serving) -> bool:
        """Whether, at the snapshot, no process that served to the end had begun to stop."""
        stops = serving.end[np.isfinite(serving.first) & (serving.end >= serving.tree_last)]
        return bool(snapshot.time <= stops.min(initial=np.inf))

    def later_totals(self) -> list[tuple[float, float]]:
        """The times and bytes of the cgroup's highest totals since the last entry, which may be long before the end.
        There are none if the entries are not of the cgroup."""
        if not self.last or not self._by_cgroup:
            return []
        readings = self._capture.watched.cgroup
        readings = readings[(readings["time"] > self.last.time) & (readings["time"] <= self._end)]
        peaks = (part[part["use"].argmax()] for part in np.array_split(readings, _MOST_ENTRIES) if len(part))
        return [(float(peak["time"]), float(peak["use"])) for peak in peaks if np.isfinite(peak["use"])]

    def level(self, *parts: str, processes: Collection[int] | None = None) -> Level:
        """The sum of these parts over time, in the processes with these indices, or in all."""
        sums = [
            sum(
                own[part]
                for at, own in entry.processes.items()
                if processes is None or at in processes
                for part in parts
            )
            for entry in self.entries
        ]
        return Level(np.array([entry.time for entry in self.entries] or [0.0]), np.array(sums or [0], float))

    def of_process(self, index: int) -> list[tuple[float, Counter[str]]]:
        return [(entry.time, entry.processes[index]) for entry in self.entries if index in entry.processes]

    def _set_aside_older(self, index: int, parts: Counter[str]) -> None:
        """Moves what no row explains to the part `before_attach`, up to its amount at the attach."""
        before = self._before.setdefault(index, parts.copy())
        for name in _OLDER_THAN_THE_ATTACH:
            older = min(parts[name], before[name])
            parts[name] -= older
            parts["before_attach"] += older

    def segments(self, time: float) -> float:
        rows = self._shared[(self._shared["born"] <= time) & (self._shared["died"] > time)]
        sizes = np.bincount(rows["address"].astype(int), rows["size"], len(self._capture.segments))
        return float(np.minimum(sizes, [segment.bytes for segment in self._capture.segments]).sum())

    def _entry(self, snapshot: Snapshot) -> Entry:
        processes, unmapped = {}, 0
        for seen in snapshot.processes:
            if (index := self._capture.process_at(seen.pid, seen.time)) >= 0:
                processes[index] = self.splitter.split(index, seen)
                unmapped += processes[index].pop("unmapped")
                if self._capture.processes[index].attached:
                    self._set_aside_older(index, processes[index])
        total: Counter[str] = sum(processes.values(), Counter())
        total["allocator"] = total.pop("kept_heap", 0) + total.pop("kept_python", 0)
        total["shm"] = round(self.segments(snapshot.time))
        total["page_cache"] = round(sum(seen.files for seen in snapshot.processes))
        total["kernel"] = round(sum(seen.page_tables for seen in snapshot.processes))
        charged, cgroup = total.total(), snapshot.cgroup
        if self._by_cgroup:
            charged = round(cgroup["use"])
            total["page_cache"], total["kernel"] = round(cgroup["page_cache"]), round(cgroup["kernel"])
            total["leakblame"] += round(snapshot.recorder) if self._capture.manifest.mode == "run" else 0
            # The cgroup is read last. What came or went meanwhile is not unexplained, nor what is still being unmapped.
            change = snapshot.gained + unmapped
            charged -= round(np.clip(charged - total.total(), min(change, 0), max(change, unmapped)))
            if any(walk.was_running_at(snapshot.time) for walk in self._capture.walks):
                # Its copy of a process is in the cgroup too, for the moment.
                charged = min(charged, total.total() + self._beyond_the_parts)
            else:
                self._beyond_the_parts = max(charged - total.total(), 0)
            total["unexplained"] += charged - total.total()
        parts = {name: total[name] for name in PARTS}
        return Entry(snapshot.time, charged, parts, "cgroup" if self._by_cgroup else "tree", processes, snapshot)
