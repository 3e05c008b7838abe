"""How many clients were connected, over time."""

import numpy as np

from ...capture.format.image import Array
from ...capture.model import Capture
from .serving import Serving

_LEAST_RISE = 48
"""Fewer new connections than this are a client's pool, or a load test's workers."""
_CLOSED = 0.25
"""The clients have left once this share of the rise remains."""


def _of_process(capture: Capture, pid: int, times: Array) -> Array:
    """Connections are counted seldom, and descriptors at every sample. What descriptors are not connections changes
    slowly."""
    counts, samples = (table[table["pid"] == pid] for table in (capture.watched.connections, capture.watched.samples))
    if not len(samples):
        return np.zeros(len(times))
    others = np.interp(times, counts["time"], counts["descriptors"] - counts["connections"])
    descriptors = np.interp(times, samples["time"], samples["descriptors"], left=0, right=0)
    return np.asarray(np.maximum(descriptors - others, 0))


class Connections:
    def __init__(self, capture: Capture, serving: Serving) -> None:
        counts, times = capture.watched.connections, np.unique(capture.watched.samples["time"])
        self.pids = np.unique(counts["pid"][counts["connections"] > 0])
        # A server that exits has not seen its clients leave.
        stop = serving.stop[np.isin([one.pid for one in capture.processes], self.pids)].max(initial=0)
        times = self.times = times[times <= stop]
        count = self.count = sum((_of_process(capture, pid, times) for pid in self.pids), np.zeros(len(times)))
        self.have_risen = bool(len(times) and count.max() - count[0] >= _LEAST_RISE)
        self.peak = int(np.flatnonzero(count >= count.max() - _LEAST_RISE / 8)[-1]) if self.have_risen else 0
        """The index of the last time at which about the most were open."""
        closed = np.flatnonzero(count[self.peak :] <= _CLOSED * count.max(initial=0))
        self.closed_at = float(times[self.peak + closed[0]]) if self.have_risen and len(closed) else None
