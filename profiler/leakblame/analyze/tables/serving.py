"""When each process was serving. Shutdown frees the very globals that leaked, so it is never judged."""

import copy
from math import inf

import numpy as np

from ...capture.format.image import Array
from ...capture.model import Capture
from ...capture.watched import unused_bytes
from ...sizes import MIB
from ..stats.grouping import groups
from . import hung
from .teardown import teardown_began

_WINDING_DOWN = 0.5
"""The seconds before its end in which a process may be winding down. Memory given back then still counts as kept."""
_HELD = 1.0
"""The seconds for which unused memory must have been held before that, so that a brief peak does not count."""
_LEAST_HELD = 16 * MIB
"""With less unused memory than this, winding down is ignored. It is half of the least retention that is reported."""
_STILL_HELD = 0.99
"""The allocator still holds its unused memory while this share of it is left.
A sample can fall in the middle of giving it back, so the amount reported may be short by the rest."""
_ENDED_EARLY = 0.1
"""A process that serves no requests is a finished helper if it ended over this share of the run before the server."""


def _before_winding_down(samples: Array, stop: float) -> float:
    """The last time up to `stop` at which the allocator still held its unused memory.
    A program joins its threads before it exits, and their allocator may give back what it had kept until then."""
    samples = samples[samples["time"] <= stop]
    unused = unused_bytes(samples)
    first, last = np.searchsorted(samples["time"], [stop - _WINDING_DOWN - _HELD, stop - _WINDING_DOWN], "right") - 1
    if first < 0 or (held := unused[first : last + 1].min()) < _LEAST_HELD:
        return stop
    return max(float(samples["time"][unused >= _STILL_HELD * held][-1]), stop - _WINDING_DOWN)


def _samples_of(capture: Capture, index: int) -> Array:
    samples, process = capture.watched.samples, capture.processes[index]
    return np.asarray(samples[(samples["pid"] == process.pid) & (samples["time"] >= process.started)])


def _largest(capture: Capture) -> int:
    """The index of the process that had the most anonymous memory, or -1."""
    samples = capture.watched.samples
    if not len(samples):
        return -1
    peak = samples[samples["anonymous"].argmax()]
    return capture.process_at(int(peak["pid"]), peak["time"])


class Serving:
    def __init__(self, capture: Capture) -> None:
        def column(name: str) -> "np.ndarray[tuple[int], np.dtype[np.float64]]":
            return np.array([getattr(process, name) for process in capture.processes], float)

        self.started, self.first, last = column("started"), column("first_request"), column("last_request")
        has_requests = np.isfinite(last)
        known = np.minimum(column("ended"), capture.end)
        self.end = np.minimum(np.maximum(column("stopping"), np.where(has_requests, last, -inf)), known)
        """For each process, when it stopped serving, whether or not it was still being recorded."""
        self.stop = np.minimum(self.end, column("complete_until"))
        """For each process, when judging by the clock ends: at `end`, or sooner if its recording stopped."""
        self.overdue_age = hung.overdue_ages(capture, np.maximum(self.stop - np.minimum(self.first, self.stop), 0))
        """For each request, the age from which it is overdue."""
        self.stop = np.minimum(self.stop, hung.cancelled_from(capture, self.overdue_age, self.stop))
        self.is_hung = hung.piled_up(capture, self.overdue_age, self.stop)
        self.hung_count = hung.stands_for(capture, self.is_hung, self.stop)
        """For each request, whether it hung (`is_hung`), and how many hung requests it stands for."""
        for request in capture.requests[self.is_hung][["process", "began"]].tolist():
            index, began = request
            last[index] = max(last[index], began) if has_requests[index] else began
            has_requests[index] = True
        self.last = np.minimum(last, self.stop)
        """For each process, when judging by requests ends, which is at its last request."""
        told = np.array([process.told_to_stop or process.running for process in capture.processes], bool)
        self.idle_until = np.where(told, self.stop - _WINDING_DOWN, -inf)
        """For each process, the time before which a free was no part of shutdown."""
        self.tree_first = float(self.first.min(initial=inf))
        self.tree_last = float(self.last[has_requests].max(initial=-inf))
        if capture.outside_requests is not None and len(capture.outside_requests):
            self.tree_first = max(float(capture.outside_requests["ended"].min()), 0)
            self.tree_last = min(float(capture.outside_requests["ended"].max()), capture.end)
        self.tree_stop = float(self.stop.max(initial=0))
        self.tree_end = float(self.end.max(initial=0))
        ready = np.where(np.isfinite(self.first), self.first, self.tree_first)
        self.ready = np.where((ready > self.started) & (ready < self.end), ready, self.started)
        self.ready = np.maximum(self.ready, np.minimum(capture.since, self.end))
        """For each process, when start-up was over, as far as requests show it."""
        # A helper that grew and then finished while the server went on has leaked nothing.
        killed = np.array([bool(process.signal) for process in capture.processes], bool)
        end = self.tree_last if self.tree_last > 0 else self.tree_end
        self.lasting = has_requests | killed | (self.end >= end - _ENDED_EARLY * (end - self.started))
        """For each process, whether it is judged: it served requests, was killed, or ran until near the end."""
        if self.tree_last < 0 and (largest := _largest(capture)) >= 0:
            # Without requests, the largest process is taken for the server, even if a small helper outlives it.
            self.lasting[largest] |= self.end[largest] - self.started[largest] >= self.tree_end / 2
        self.holding = self._until_teardown(capture, self.lasting & ~told & ~killed, has_requests)
        """For each process, when its teardown began. A block that no request made survives if it is alive then."""
        self.intact = self.end.copy()
        """For each process, the last time at which shutdown had not yet lowered its resident memory."""
        for index in np.flatnonzero(self.lasting & ~told & ~killed & (self.end - self.started > _HELD)).tolist():
            if (process := capture.processes[index]).recorded and not process.detached:
                self.intact[index] = _before_winding_down(_samples_of(capture, index), self.end[index])

    @property
    def is_there_at_the_end(self) -> Array:
        """For each process, whether it lasted to the end. Recycled workers would each count their own copy."""
        return np.asarray(self.stop >= min(self.tree_stop - 1, max(self.tree_last, 0) or inf))

    def cut_at(self, time: float) -> "Serving":
        """A copy in which serving ends at `time` at the latest."""
        cut = copy.copy(self)
        cut.stop, cut.last, cut.holding = (np.minimum(ends, time) for ends in (self.stop, self.last, self.holding))
        cut.tree_last = min(self.tree_last, time)
        return cut

    def _until_teardown(self, capture: Capture, exits: Array, has_requests: Array) -> Array:
        holding, rows = self.stop.copy(), capture.rows
        exiting = np.flatnonzero(exits[rows["process"]])
        for members in groups(rows["process"][exiting], exiting):
            index = int(rows["process"][members[0]])
            if not capture.processes[index].detached:
                began = teardown_began(rows[members], _samples_of(capture, index), self.ready[index], self.stop[index])
                holding[index] = max(began, self.last[index]) if has_requests[index] else began
        return np.asarray(holding)
