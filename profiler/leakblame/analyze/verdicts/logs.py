"""Log files that grow."""

from collections.abc import Iterator

import numpy as np

from ...capture.model import Capture
from ...capture.watched import WrittenFile
from ...sizes import KIB
from ..evidence import Logs
from ..finding import Amount, Finding, Level, Verdict
from ..tables.progress import Axes
from ..tables.serving import Serving
from .watched import LEAST_POINTS, keeps_rising, rate_between, serving_window

_LEAST_LOGGED = 256 * KIB
"""Files that grew by less than this in total are not worth a finding."""


def find_logs(capture: Capture, serving: Serving, axes: Axes) -> Iterator[Finding]:
    """Files that are open for writing and grew. On disk their pages are given back; on a tmpfs they are not."""
    snapshots = capture.watched.snapshots
    start = max((one.time for one in snapshots if one.time <= serving.tree_first < np.inf), default=0)
    snapshots = [one for one in snapshots if one.time >= start]
    mapped = {path for one in capture.watched.mapped_files for path in one.resident}
    for on_tmpfs in (0, 1):
        known: dict[str, WrittenFile] = {}
        grown: dict[str, int] = {}
        totals = []
        for snapshot in snapshots:
            for path, file in snapshot.files.items():
                if file.on_tmpfs == on_tmpfs and path not in mapped:
                    before = known.setdefault(path, file)
                    fresh = file.size - (before.size if before.inode == file.inode else 0)
                    grown[path], known[path] = grown.get(path, 0) + max(fresh, 0), file
            totals.append(sum(file.size for file in known.values()))
        if (total := sum(grown.values())) < _LEAST_LOGGED:
            continue
        paths = sorted((path for path in grown if grown[path]), key=lambda path: -grown[path])
        verdict: Verdict = "bounded"
        times = np.array([one.time for one in snapshots])
        if on_tmpfs:
            window = serving_window(serving, times)
            is_rising = window.sum() >= LEAST_POINTS and keeps_rising(times[window], np.array(totals)[window])
            verdict = "leak" if is_rising else "undecided"
        yield Finding(
            verdict=verdict,
            reason="tmpfs" if on_tmpfs else "logs",
            evidence=Logs(tuple(paths)),
            kind="shm" if on_tmpfs else "page-cache",
            pids=(known[paths[0]].pid,),
            amount=Amount.exactly(total),
            rate=rate_between(axes, snapshots[0].time, snapshots[-1].time, total),
            levels=(Level(times, np.array(totals, float)),) * on_tmpfs,
        )
