"""How far through its process's run a moment is, from 0 to 1, by requests or by the clock.

Each process has its own axis, so workers that started, were recycled or died at different times can
be judged together.
"""

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from math import inf

import numpy as np

from ..capture.image import Array
from ..capture.model import Capture, Counts, Gap, Outcome
from . import cycles
from .serving import Serving

Curve = tuple[Array, Array]


def groups(keys: Array, members: Array) -> Iterator[Array]:
    """Splits `members` by `keys`, which has one key for each."""
    if len(members) and (keys == keys[0]).all():
        yield members
    elif len(members):
        order = np.argsort(keys, kind="stable")
        yield from np.split(members[order], np.flatnonzero(np.diff(keys[order])) + 1)


def _distinct(processes: Array) -> list[int]:
    """Counting is faster than np.unique over millions of small numbers."""
    return list(np.flatnonzero(np.bincount(processes)).tolist())


@dataclass
class Axis:
    curve: Callable[[int], Curve]
    """Times and running totals, for a process."""
    end: Array
    """For each process, the time after which a death no longer counts."""
    by_requests: bool
    labels: tuple[int, ...] = ()
    errors_only: bool = False
    statistical: bool = False
    """The requests are not the rows' own."""

    def length(self, processes: Array) -> float:
        """Requests or seconds in the longest of these processes."""
        return max((float(self.curve(process)[1][-1]) for process in _distinct(processes)), default=0)

    def place(self, processes: Array, times: Array) -> Array:
        places = np.empty(len(times))
        for group in groups(processes, np.arange(len(times))):
            at, totals = self.curve(int(processes[group[0]]))
            members = slice(None) if len(group) == len(times) else group
            count = np.interp(times[members], at, totals) - 0.5 * self.by_requests
            places[members] = np.maximum(count, 0) / totals[-1] if totals[-1] else 0
        return np.where(times > self.end[processes], inf, places)

    def time_at(self, process: int, place: float) -> float:
        at, totals = self.curve(process)
        return float(np.interp(place * totals[-1], totals, at))


def _sum(curves: list[Curve], start: float, end: float) -> Curve:
    times = np.unique(np.clip(np.concatenate([[start, end], *(at for at, _ in curves)]), start, max(start, end)))
    totals = sum((np.interp(times, *curve) for curve in curves), np.zeros(len(times)))
    return times, totals - totals[0]


def _without_gaps(curve: Curve, gaps: list[Gap]) -> Curve:
    """It stands still through each gap, as no block could be recorded for those requests or seconds."""
    times, totals = curve
    edges = [edge for gap in gaps if gap.end < inf for edge in (gap.start, gap.end)]
    if not edges:
        return curve
    finer = np.unique(np.concatenate([times, np.clip(edges, times[0], times[-1])]))
    is_recorded = np.searchsorted(np.sort(edges), finer[:-1], "right") % 2 == 0
    return finer, np.append(0, np.cumsum(np.diff(np.interp(finer, times, totals)) * is_recorded))


class Axes:
    def __init__(self, capture: Capture, serving: Serving) -> None:
        self._capture, self._serving = capture, serving
        self.of_requests = functools.cache(self._of_requests)
        self.traffic_counts = self._traffic_counts()
        """For each label, the whole service's counts."""
        self.clock = Axis(self._recorded(self._clock), serving.stop, by_requests=False)
        self.cycles = Axis(self._recorded(self._cycles), serving.stop, by_requests=False)
        end = np.where(np.isfinite(serving.first), serving.last, np.minimum(serving.stop, serving.tree_last))
        self.traffic = Axis(self._recorded(self._traffic), end, by_requests=True, statistical=True)

    def _recorded(self, curve: Callable[[int], Curve]) -> Callable[[int], Curve]:
        return functools.cache(lambda process: _without_gaps(curve(process), self._capture.processes[process].gaps))

    def _of_requests(self, labels: tuple[int, ...], errors_only: bool = False) -> Axis:
        def curve(process: int) -> Curve:
            counts = [one for label, one in self._capture.processes[process].counts.items() if label in labels]
            start = self._serving.started[process]
            curves = [(one.time, one.error if errors_only else one.ok + one.error) for one in counts]
            return _sum(curves, start, self._serving.last[process])

        return Axis(self._recorded(curve), self._serving.last, True, labels, errors_only)

    def _clock(self, process: int) -> Curve:
        started, ready, stop = (
            one[process] for one in (self._serving.started, self._serving.ready, self._serving.stop)
        )
        return np.array([ready, max(stop, started)]), np.array([0, max(stop - ready, 0)])

    def _cycles(self, process: int) -> Curve:
        """The clock, bent so that each load and unload takes as long, and stopped after the last."""
        times, totals = self._clock(process)
        if ends := [end for end in cycles.unloads(self._capture, self._serving, process) if end > times[0]]:
            return np.array([times[0], *ends]), np.linspace(0, ends[-1] - times[0], len(ends) + 1)
        return times, totals

    def _traffic_counts(self) -> dict[int, list[Counts]]:
        logged = self._capture.outside_requests
        found: dict[int, list[Counts]] = {}
        if logged is not None:
            for members in groups(logged["label"], np.arange(len(logged))):
                mine = np.sort(logged[members], order="ended")
                errors = np.append(0, np.cumsum(mine["outcome"] == Outcome.ERROR)).astype(float)
                times = np.append(mine["ended"][0] - 1e-6, mine["ended"])
                found[int(mine["label"][0])] = [Counts(times, np.arange(len(times)) - errors, errors)]
            return found
        # A frontend and its workers may each count the same request: believe the program that saw most.
        totals: dict[str, int] = {}
        for process in self._capture.processes:
            totals[process.executable] = totals.get(process.executable, 0) + process.requests
        for process in self._capture.processes:
            for label, counts in (
                process.counts.items() if process.executable == max(totals, key=totals.__getitem__) else ()
            ):
                found.setdefault(label, []).append(counts)
        return found

    def _traffic(self, process: int) -> Curve:
        counts = list(self._capture.processes[process].counts.values())
        counts = counts or [one for several in self.traffic_counts.values() for one in several]
        curves = [(one.time, one.ok + one.error) for one in counts]
        return _sum(curves, self._serving.started[process], self._serving.stop[process])

    def served(self, axis: Axis, processes: Array, errors_only: bool = False) -> float:
        """Requests with the axis's labels, in these processes and the others that run the same program."""
        everyone = self._capture.processes
        programs = {everyone[index].executable for index in _distinct(processes)}
        alike = [index for index, one in enumerate(everyone) if one.executable in programs and one.counts]
        if axis.labels:
            curve = self.of_requests(axis.labels, errors_only).curve
            return sum(float(curve(index)[1][-1]) for index in alike)
        if alike:
            return sum(float(self.traffic.curve(index)[1][-1]) for index in alike)
        return self.traffic.length(processes)
