"""How far through its process's run a moment is, from 0 to 1, by requests, the clock or CPU time.

Each process has its own axis, so workers that started, were recycled or died at different times can
be judged together.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from math import inf

import numpy as np

from ...capture.format.image import Array
from ...capture.format.layout import Outcome
from ...capture.model import ENDINGS, Capture, Counts, FoldedProgram, Gap, Process
from ..stats.grouping import distinct, groups
from ..stats.tally import EPOCHS
from . import activity, cycles
from .serving import Serving

Curve = tuple[Array, Array]
_LEAST_CPU = 0.25
"""Until its work ends, a process is counted as using at least this share of its usual CPU. If light work did not count
at all, a cache that filled while the process was busy would seem to grow to the very end."""


@dataclass(frozen=True, eq=False)
class Axis:
    """One measure of progress through the run, such as requests served or seconds passed."""

    curve: Callable[[int], Curve]
    """Takes a process's index, and gives times and the running totals of its progress."""
    end: Array
    """For each process, the time after which a death no longer counts."""
    by_requests: bool
    labels: tuple[int, ...] = ()
    statistical: bool = False
    """Whether the axis counts the traffic in general, and not the requests that made the rows."""
    explaining_label: int | None = None
    """If set, a statistical axis counts only the requests with this label."""
    since: float = 0.0
    until: float = inf
    """The axis leaves out what came before `since` and after `until`."""

    def length(self, processes: Array) -> float:
        """The most requests or seconds that any one of these processes has on the axis."""
        return max((float(self.curve(process)[1][-1]) for process in distinct(processes)), default=0)

    def place(self, processes: Array, times: Array) -> Array:
        """How far through its process's run each time is, from 0 to 1. It is infinite for a time after `end`."""
        places = np.empty(len(times))
        for group in groups(processes, np.arange(len(times))):
            at, totals = self.curve(int(processes[group[0]]))
            members = slice(None) if len(group) == len(times) else group
            count = np.interp(times[members], at, totals) - 0.5 * self.by_requests
            places[members] = np.maximum(count, 0) / totals[-1] if totals[-1] else 0
        return np.where(times > self.end[processes], inf, places)

    def edges(self, process: int) -> Array:
        """The times at which the process's epochs begin, and the last one ends."""
        at, totals = self.curve(process)
        edges = np.interp(np.linspace(0, totals[-1], EPOCHS + 1), totals, at)
        edges[-1] = at[np.argmax(totals == totals[-1])]
        return np.asarray(edges)


def _sum(curves: list[Curve], start: float, end: float) -> Curve:
    times = np.unique(np.clip(np.concatenate([[start, end], *(at for at, _ in curves)]), start, max(start, end)))
    totals = sum((np.interp(times, *curve) for curve in curves), np.zeros(len(times)))
    return times, totals - totals[0]


def _without_gaps(curve: Curve, gaps: list[Gap]) -> Curve:
    """The curve, made to stand still through each gap, as no block could be recorded for those requests or seconds."""
    times, totals = curve
    edges = [edge for gap in gaps if gap.end < inf for edge in (gap.start, gap.end)]
    if not edges:
        return curve
    finer = np.unique(np.concatenate([times, np.clip(edges, times[0], times[-1])]))
    is_recorded = np.searchsorted(np.sort(edges), finer[:-1], "right") % 2 == 0
    return finer, np.append(0, np.cumsum(np.diff(np.interp(finer, times, totals)) * is_recorded))


class Axes:
    def __init__(self, capture: Capture, serving: Serving, since: float = 0.0, until: float = inf) -> None:
        serving = serving.cut_at(until)
        self._capture, self._serving, self.until = capture, serving, until
        self.since = since = max(since, capture.since)
        self._started = np.maximum(serving.started, np.minimum(since, serving.stop))
        self._ready = np.maximum(serving.ready, self._started)
        self.of_requests = functools.cache(self._of_requests)
        self.exposure = functools.lru_cache(maxsize=1024)(self._exposure)
        self._by_outcome = functools.cache(self._count_by_outcome)
        self._idle_from = functools.cache(self._find_idle_from)
        hung = np.flatnonzero(serving.is_hung)
        self._hung = hung[np.argsort(capture.requests["began"][hung])]
        self.traffic_counts = self._traffic_counts()
        """For each label, the whole service's counts."""
        self.clock = Axis(self._recorded(self._clock), serving.holding, by_requests=False, since=since, until=until)
        self.work = Axis(self._recorded(self._work), serving.holding, by_requests=False, since=since, until=until)
        self.cpu = Axis(self._recorded(self._cpu), serving.holding, by_requests=False, since=since, until=until)
        self.cycles = Axis(self._recorded(self._cycles), serving.holding, by_requests=False, since=since, until=until)
        end = np.where(np.isfinite(serving.first), serving.last, np.minimum(serving.holding, serving.tree_last))
        self.traffic = Axis(
            self._recorded(self._traffic), end, by_requests=True, statistical=True, since=since, until=until
        )

    def _recorded(self, curve: Callable[[int], Curve]) -> Callable[[int], Curve]:
        return functools.cache(lambda process: _without_gaps(curve(process), self._capture.processes[process].gaps))

    def _count_by_outcome(self, process: int, label: int) -> dict[Outcome, Curve]:
        """The running count of one label's requests in a process, for each outcome.
        A hung request counts from its start, and others from their end."""
        curves = {}
        if counts := self._capture.processes[process].counts.get(label):
            curves = {outcome: (counts.time, counts.of(outcome)) for outcome in ENDINGS}
        requests = self._capture.requests
        hung = self._hung[(requests["process"][self._hung] == process) & (requests["label"][self._hung] == label)]
        if len(hung):
            began, totals = requests["began"][hung], np.cumsum(self._serving.hung_count[hung])
            curves[Outcome.IN_FLIGHT] = np.append(began[0] - 1e-6, began), np.append(0, totals)
        return curves

    def _requests(self, process: int, labels: tuple[int, ...], outcomes: tuple[Outcome, ...]) -> Curve:
        curves = [
            curve
            for label in labels
            for outcome, curve in self._by_outcome(process, label).items()
            if outcome in outcomes
        ]
        return _sum(curves, self._started[process], self._serving.last[process])

    def _of_requests(self, labels: tuple[int, ...], outcomes: tuple[Outcome, ...] = tuple(Outcome)) -> Axis:
        curve = self._recorded(lambda process: self._requests(process, labels, outcomes))
        return Axis(curve, self._serving.last, True, labels, since=self.since, until=self.until)

    def _exposure(self, axis: Axis, process: int) -> Array:
        """Requests by class and epoch. Each label has a class for each outcome. The last class has the axis's whole
        progress, and is for rows with none of its labels."""
        edges = axis.edges(process)
        classes = [
            np.diff(np.interp(edges, *self.of_requests((label,), (outcome,)).curve(process)))
            for label in axis.labels
            for outcome in Outcome
        ]
        return np.array([*classes, np.full(EPOCHS, axis.curve(process)[1][-1] / EPOCHS)])

    def _clock(self, process: int) -> Curve:
        started, ready, stop = (one[process] for one in (self._started, self._ready, self._serving.holding))
        return np.array([ready, max(stop, started)]), np.array([0, max(stop - ready, 0)])

    def _cpu_samples(self, process: int, start: float, stop: float) -> Array:
        samples = self._capture.watched.samples
        samples = samples[(samples["pid"] == self._capture.processes[process].pid) & np.isfinite(samples["cpu"])]
        return np.asarray(samples[(samples["time"] > start) & (samples["time"] < stop)])

    @functools.cached_property
    def _births(self) -> dict[int, Array]:
        processes, born = self._capture.rows["process"], self._capture.rows["born"]
        return {int(processes[rows[0]]): born[rows] for rows in groups(processes, np.arange(len(born)))}

    def _find_idle_from(self, process: int) -> float:
        born, (start, stop) = self._births.get(process, np.zeros(0)), self._clock(process)[0]
        return activity.idle_from(born, self._cpu_samples(process, start, stop), start, stop)

    def idle_share(self, processes: Array) -> float:
        """The largest share of its run that any of these processes spent idle at the end."""
        runs = [(self._idle_from(process), *self._clock(process)[0]) for process in distinct(processes)]
        return max((float((stop - idle) / (stop - start)) for idle, start, stop in runs if idle < stop), default=0)

    def _work(self, process: int) -> Curve:
        """The clock, which stands still once the process has gone idle for good."""
        start, stop = self._clock(process)[0][0], self._idle_from(process)
        return np.array([start, stop]), np.array([0, max(stop - start, 0)])

    def _cpu(self, process: int) -> Curve:
        """The time at work, rescaled by CPU use, so that time spent waiting on a busy machine counts for little."""
        (start, stop), (_, seconds) = work = self._work(process)
        samples = self._cpu_samples(process, start, stop)
        if len(samples) < 2 or samples["cpu"][-1] <= samples["cpu"][0]:
            return work
        samples = activity.measurable(samples)
        times, use = samples["time"], np.diff(samples["cpu"]) / np.diff(samples["time"])
        usual = (samples["cpu"][-1] - samples["cpu"][0]) / (times[-1] - times[0])
        times, use = np.concatenate([[start], times, [stop]]), np.pad(use, 1, "edge")
        totals = np.append(0, np.cumsum(np.maximum(use, _LEAST_CPU * usual) * np.diff(times)))
        return times, totals * seconds / totals[-1]

    def _cycles(self, process: int) -> Curve:
        """The clock, rescaled so that every cycle of loading and unloading is equally long. It stops after the last."""
        times, totals = self._clock(process)
        loads = [time for time in cycles.loads(self._capture, self._serving, process) if times[0] < time < times[1]]
        if len(loads) < 2:
            return times, totals
        end = min(loads[-1] + np.median(np.diff(loads)), times[1])
        return np.array([*loads, end]), np.linspace(0, end - loads[0], len(loads) + 1)

    def _traffic_counts(self) -> dict[int, list[Counts]]:
        logged = self._capture.outside_requests
        found: dict[int, list[Counts]] = {}
        if logged is not None:
            for members in groups(logged["label"], np.arange(len(logged))):
                mine = logged[members[np.argsort(logged["ended"][members])]]
                ended = (np.append(0.0, np.cumsum(mine["count"] * (mine["outcome"] == one))) for one in ENDINGS)
                times = np.append(mine["ended"][0] - 1e-6, mine["ended"])
                found[int(mine["label"][0])] = [Counts(times, *ended)]
            return found
        # A frontend and its workers may each count the same request: believe the program that saw most.
        everyone: list[Process | FoldedProgram] = [*self._capture.processes, *self._capture.folded]
        first_to_see = [one for one in everyone if one.requests and not one.continues_requests]
        totals: dict[tuple[str, bool], int] = {}
        for process in first_to_see or everyone:
            totals[process.job] = totals.get(process.job, 0) + process.requests
        busiest = max(totals, key=totals.__getitem__, default=None)
        for process in everyone:
            for label, counts in process.counts.items() if process.job == busiest else ():
                found.setdefault(label, []).append(counts)
        return found

    def traffic_with(self, label: int) -> Axis:
        curves = [(one.time, one.total) for one in self.traffic_counts[label]]
        curve = self._recorded(lambda process: _sum(curves, self._started[process], self._serving.stop[process]))
        return Axis(
            curve, self.traffic.end, by_requests=True, statistical=True, explaining_label=label, since=self.since
        )

    def _traffic(self, process: int) -> Curve:
        counts = list(self._capture.processes[process].counts.values())
        counts = counts or [one for several in self.traffic_counts.values() for one in several]
        curves = [(one.time, one.total) for one in counts]
        return _sum(curves, self._started[process], self._serving.stop[process])

    def served(self, axis: Axis, processes: Array, outcomes: tuple[Outcome, ...] = tuple(Outcome)) -> float:
        """How many requests with the axis's labels these processes served, with others of the same program."""
        everyone, these = self._capture.processes, distinct(processes)
        programs = {everyone[index].executable for index in these}
        alike = [index for index, one in enumerate(everyone) if one.executable in programs and one.first_request < inf]
        # A worker that was recycled before any of these, and has no such block, served before the growth began.
        first_end, last_start = self._serving.end[these].min(initial=inf), self._serving.started[these].max(initial=0)
        alike = [index for index in alike if self._serving.end[index] >= min(first_end, last_start)]
        if axis.labels:
            return self._counted_once(self.of_requests(axis.labels, outcomes), alike)
        if alike := [index for index in alike if everyone[index].counts]:
            return self._counted_once(self.traffic, alike)
        return self.traffic.length(processes)

    def _counted_once(self, axis: Axis, processes: list[int]) -> float:
        """The number of requests on the axis in these processes.
        A request that passes through several processes is counted where it began, if it has these labels there."""
        begun, continued = (
            sum(
                float(axis.curve(at)[1][-1]) for at in processes if self._capture.processes[at].continues_requests == on
            )
            for on in (False, True)
        )
        return begun or continued
