"""Where all that the kernel charges has gone, at each of the watcher's snapshots."""

from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from ..capture.header import Kind
from ..capture.model import Capture
from ..capture.watched import Snapshot
from .serving import Serving
from .split import Splitter

PARTS = {
    "before_attach": "from before the attach",
    "heap": "live heap",
    "python": "Python objects",
    "allocator": "free, kept by the allocator",
    "unrecorded_heap": "heap, live or free (not recorded)",
    "mmap": "direct mmap",
    "stacks": "thread stacks",
    "static": "programs' static data",
    "jvm": "JVM",
    "shm": "shared memory",
    "pinned": "pinned",
    "page_cache": "page cache (reclaimable)",
    "kernel": "kernel",
    "leakblame": "leakblame's own",
    "unexplained": "unexplained",
}
_MOST_ENTRIES = 32
_OLDER_THAN_THE_ATTACH = ("kept_heap", "unexplained")


@dataclass
class Entry:
    time: float
    charged: int
    parts: dict[str, int]
    """With the unexplained, they add up to `charged`."""
    source: str
    """`cgroup`, or `tree` when the cgroup holds other processes too."""
    processes: dict[int, Counter[str]] = field(repr=False)
    snapshot: Snapshot = field(repr=False)


class Ledger:
    def __init__(self, capture: Capture, serving: Serving) -> None:
        self._capture, self.splitter = capture, Splitter(capture)
        self._before: dict[int, Counter[str]] = {}
        self._shared = capture.rows[capture.rows["kind"] == Kind.SHM]
        # One that began before the end of serving; shutdown frees what leaked.
        end = serving.intact.max(initial=0) if capture.watched.stopping == np.inf else np.inf
        snapshots = [one for one in capture.watched.snapshots if one.time <= end] or capture.watched.snapshots[:1]
        if late := [at for at, one in enumerate(snapshots) if one.time > capture.watched.stopping]:
            snapshots = snapshots[: late[0] + 1]
        elif served := [at for at, one in enumerate(snapshots) if self._is_whole(one, serving)]:
            snapshots = snapshots[: served[-1] + 1]
        chosen = np.unique(np.linspace(0, len(snapshots) - 1, min(len(snapshots), _MOST_ENTRIES)).round().astype(int))
        ready = serving.tree_first if serving.tree_first < np.inf else 0
        first_serving = [at for at, one in enumerate(snapshots) if one.time >= ready][:1]
        self.entries = [self._entry(snapshots[at]) for at in sorted({*chosen.tolist(), *first_serving})]
        self.last = self.entries[-1] if self.entries else None
        self.first = next((entry for entry in self.entries if entry.time >= ready), self.last)
        """The first once start-up was over."""

    @staticmethod
    def _is_whole(snapshot: Snapshot, serving: Serving) -> bool:
        """No process that served to the end had begun to stop."""
        stops = serving.stop[np.isfinite(serving.first) & (serving.stop >= serving.tree_last)]
        return bool(snapshot.time <= stops.min(initial=np.inf))

    def of_process(self, index: int) -> list[tuple[float, Counter[str]]]:
        return [(entry.time, entry.processes[index]) for entry in self.entries if index in entry.processes]

    def _set_aside_older(self, index: int, parts: Counter[str]) -> None:
        """What no row explains, up to its amount at the attach."""
        before = self._before.setdefault(index, parts.copy())
        for name in _OLDER_THAN_THE_ATTACH:
            older = min(parts[name], before[name])
            parts[name] -= older
            parts["before_attach"] += older

    def _segments(self, time: float) -> float:
        rows = self._shared[(self._shared["born"] <= time) & (self._shared["died"] > time)]
        sizes = np.bincount(rows["address"].astype(int), rows["size"], len(self._capture.segments))
        return float(np.minimum(sizes, [segment.bytes for segment in self._capture.segments]).sum())

    def _entry(self, snapshot: Snapshot) -> Entry:
        processes = {}
        for seen in snapshot.processes:
            if (index := self._capture.process_at(seen.pid, seen.time)) >= 0:
                processes[index] = self.splitter.split(index, seen)
                if self._capture.processes[index].attached:
                    self._set_aside_older(index, processes[index])
        total: Counter[str] = sum(processes.values(), Counter())
        total["allocator"] = total.pop("kept_heap", 0) + total.pop("kept_python", 0)
        total["shm"] = round(self._segments(snapshot.time))
        total["page_cache"] = round(sum(seen.files for seen in snapshot.processes))
        total["kernel"] = round(sum(seen.page_tables for seen in snapshot.processes))
        charged, cgroup = total.total(), snapshot.cgroup
        alone = cgroup is not None and not snapshot.others and np.isfinite(cgroup["use"])
        if alone:
            charged = round(cgroup["use"])
            total["page_cache"], total["kernel"] = round(cgroup["page_cache"]), round(cgroup["kernel"])
            total["leakblame"] += round(snapshot.recorder) if self._capture.manifest.mode == "run" else 0
            total["unexplained"] += charged - total.total()
        parts = {name: total[name] for name in PARTS}
        return Entry(snapshot.time, charged, parts, "cgroup" if alone else "tree", processes, snapshot)
