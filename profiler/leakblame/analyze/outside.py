"""Growth that only the watcher can see: log files here, and what `jvm` and `unseen` share with them."""

from collections.abc import Iterator

import numpy as np

from ..capture.image import Array
from ..capture.watched import WrittenFile
from ..sizes import KIB, format_size
from .axes import Axes
from .finding import Finding
from .kept import Kept

_LEAST_LOGGED = 256 * KIB


def add_rates(axes: Axes, finding: Finding, start: float, end: float, growth: float) -> str:
    counts = [one for several in axes.traffic_counts.values() for one in several]
    served = sum(float(np.diff(np.interp([start, end], one.time, one.ok + one.error))[0]) for one in counts)
    finding.bytes_per_second = growth / max(end - start, 1e-3)
    if served < 10:
        return f"{format_size(finding.bytes_per_second)} per second"
    finding.bytes_per_request, finding.requests_seen, finding.attribution = (
        growth / served,
        round(served),
        "statistical",
    )
    return f"{format_size(finding.bytes_per_request)} per request"


def keeps_rising(time: Array, level: Array) -> bool:
    """In each third of the time, by at least half of an even share."""
    marks = np.interp(np.linspace(time[0], time[-1], 4), time, level)
    return len(time) >= 4 and bool(np.diff(marks).min() > (marks[-1] - marks[0]) / 6 > 0)


def serving_window(kept: Kept, time: Array) -> Array:
    serving = kept.serving
    if serving.tree_last > serving.tree_first:
        return np.asarray((time >= serving.tree_first) & (time <= serving.tree_last + 0.2))
    return np.asarray(time <= serving.tree_end)


def find_logs(kept: Kept, axes: Axes) -> Iterator[Finding]:
    """Files that are open for writing and grew. On disk their pages are given back; on a tmpfs they are not."""
    snapshots = kept.capture.watched.snapshots
    start = max((one.time for one in snapshots if one.time <= kept.serving.tree_first < np.inf), default=0)
    snapshots = [one for one in snapshots if one.time >= start]
    for on_tmpfs in (0, 1):
        known: dict[str, WrittenFile] = {}
        grown: dict[str, int] = {}
        totals = []
        for snapshot in snapshots:
            for path, file in snapshot.files.items():
                if file.on_tmpfs == on_tmpfs:
                    before = known.setdefault(path, file)
                    fresh = file.size - (before.size if before.inode == file.inode else 0)
                    grown[path], known[path] = grown.get(path, 0) + max(fresh, 0), file
            totals.append(sum(file.size for file in known.values()))
        if (total := sum(grown.values())) < _LEAST_LOGGED:
            continue
        paths = sorted((path for path in grown if grown[path]), key=lambda path: -grown[path])
        finding = Finding(
            "bounded", "page-cache", known[paths[0]].pid, total, "", reason="logs", facts={"files": paths}
        )
        rate = add_rates(axes, finding, snapshots[0].time, snapshots[-1].time, total)
        names = ", ".join(path.rpartition("/")[2] for path in paths[:3])
        finding.summary = (
            f"{format_size(total)} of logs ({names}) at {rate}: reclaimable page cache, which kills nothing"
        )
        times = np.array([one.time for one in snapshots])
        window = serving_window(kept, times)
        if on_tmpfs:
            rising = window.sum() >= 4 and keeps_rising(times[window], np.array(totals)[window])
            finding.verdict, finding.kind, finding.reason = "leak" if rising else "undecided", "shm", "tmpfs"
            finding.summary = f"{rate} is written to {paths[0]}, on a tmpfs, which is memory"
            finding.advice = "Write it to a disk or to stdout, or rotate it."
        yield finding
