"""The account of one moment: what was live, by request, line and process. Peaks, OOM kills and full GPUs all use it."""

from collections import defaultdict
from math import inf
from typing import Literal

import numpy as np

from ...capture.format.image import Array
from ...capture.format.layout import PEAK_PLACES
from ...sizes import MIB
from ..ledger.entries import Ledger
from ..ledger.span import Span
from ..peak_evidence import LEAST_NOTABLE, InProcess, Peak
from ..tables import endings
from . import cause
from .breakdown import by_request, by_site
from .live import Pool
from .totals import HostTotals, on_a_gpu

_NOISE_SHARE = 0.02
"""A peak that is less far above the usual level has no cause."""
_UNWINDING = 0.02
"""A block that is freed within this many seconds of its request's end lived only for that request."""
_SEEN_WITHIN = 3
"""A killed process is seen to have ended within this many seconds."""
_NEAR = 1.0
"""A mark within this many seconds of a kill shows what the other processes held then."""


class Accounts:
    """The accounts of one pool. What the sites in `leaking` keep is no part of a peak, and at a shortage neither is
    what those in `bounded` keep: each has a finding of its own. What those in `garbage` keep is never usual, even if
    as much is waiting for a collection at the end."""

    def __init__(
        self, pool: Pool, ledger: Ledger, span: Span | None, leaking: set[int], bounded: set[int], garbage: set[int]
    ) -> None:
        self._garbage = list(garbage - leaking)
        self._leaking, self._explained = list(leaking), list(leaking | bounded)
        self.pool, self.span, self._capture = pool, span, pool.capture
        self.host = None if pool.gpu else HostTotals(pool, ledger)
        self._usual: dict[float, Array] = {}
        self._beyond_the_rows: list[float] = []
        self.marks = pool.marks()

    @property
    def limit(self) -> float | None:
        return self.pool.gpu.total if self.pool.gpu else self._capture.watched.limit

    def phase(self, time: float) -> Literal["start-up", "serving"]:
        first = self.pool.lifetimes.serving.tree_first
        if first < inf:
            return "start-up" if time < first and not self._capture.since else "serving"
        is_running = self._capture.manifest.mode == "attach" or time > endings.LONGEST_START
        return "serving" if is_running or (self.span and time > self.span.start) else "start-up"

    def _in_flight(self, time: float, readings: Array) -> int:
        """Processes with different jobs may serve the same requests, so the job with most is counted."""
        capture, requests = self._capture, self._capture.requests
        flying = requests["process"][(requests["began"] <= time) & (requests["ended"] >= time)]
        counts = np.bincount(flying, minlength=len(capture.processes))
        counts *= np.array([one.ended >= time for one in capture.processes], bool)
        np.maximum.at(counts, readings["process"], readings["in_flight"].astype(int))
        by_job: dict[object, int] = defaultdict(int)
        for index in np.flatnonzero(counts).tolist():
            by_job[capture.processes[index].job] += int(counts[index])
        return max(by_job.values(), default=0)

    def _mark_extra(self, live: Array, time: float, ran_out: bool) -> None:
        """The usual level is that at the end of serving, so that what leaked or filled up meanwhile is no peak. Nothing
        usual follows a shortage, so then it is the level before serving."""
        serving = self.pool.lifetimes.serving
        start, end = self.span or (serving.tree_first, np.nextafter(serving.tree_end, 0))
        usual_at = end
        if ran_out:
            usual_at = start if start <= time and self.phase(time) == "serving" else -inf
        if usual_at not in self._usual:
            self._usual[usual_at] = self.pool.kept_by_site(usual_at)
            self._usual[usual_at][self._garbage] = 0
        ends = np.array([one.ended for one in self._capture.processes])[live["process"]]
        gone = np.where(live["is_shm"], time + live["life_left"], np.minimum(time + live["life_left"], ends))
        ended = np.append(self._capture.requests["ended"], -inf)[live["request"]]
        is_unusual = (time - live["age"] > usual_at) | (gone < usual_at)
        is_unusual |= live["is_in_flight"] & (ended >= usual_at) & ~np.isin(live["site"], self._leaking)
        if self.phase(time) == "serving":
            is_garbage = np.isin(live["site"], self._garbage) & ~live["is_in_flight"] & (time - live["age"] > start)
            is_garbage &= time + live["life_left"] >= end  # what was freed sooner shows whether the collector did it
            live["is_garbage"], is_unusual = live["is_garbage"] | is_garbage, is_unusual | is_garbage
        if ran_out:
            is_hung = np.append(self.pool.lifetimes.serving.is_hung, False)[live["request"]]
            is_unusual &= (live["is_in_flight"] & ~is_hung) | ~np.isin(live["site"], self._explained)
        is_passing = live["is_in_flight"] & (ended < inf) & (time + live["life_left"] <= ended + _UNWINDING)
        cause.mark_extra(live, self._usual[usual_at], is_unusual, is_passing)

    def _unrecorded(self, time: float, total: float, live: Array) -> float:
        """What the kernel charged beyond the rows, above what it did when serving began and when it ended. Memory that
        no row shows, such as Go's or a JVM's, is known only so."""
        if not self.host or not self.span or time >= self.span.end:
            return 0
        if not self._beyond_the_rows:
            for end in self.span:
                rows = self.pool.live(end, self.pool.readings[:0])
                held = self.host.by_process(end, rows, self.pool.readings[:0], set())
                self._beyond_the_rows.append(sum(held.values()) + self.host.beside(end) - rows["bytes"].sum())
        recorded = max(live["bytes"].sum(), self.host.live_at_sample(time))
        above = total - max(map(self.host.level, self.span))
        return float(min(total - recorded - max(self._beyond_the_rows), above))

    def _helpers(self, live: Array) -> int:
        """How many processes that mark no requests share the extra bytes, if they have most of them."""
        extra = np.bincount(live["process"], live["extra"], len(self._capture.processes))
        of_helpers = extra * [one.first_request == inf for one in self._capture.processes]
        return int((of_helpers > of_helpers.max() / 10).sum()) if of_helpers.sum() > extra.sum() / 2 else 0

    def _account(
        self,
        time: float,
        live: Array,
        readings: Array,
        still: set[int],
        ran_out: bool = False,
        filling: Array | None = None,
    ) -> Peak:
        folded = 0.0
        if self.host:
            held = self.host.by_process(time, live, readings, still)
            # The files of many small processes may have been folded since, but their levels are in the mark.
            if self._capture.folded and not ran_out:
                folded = max(readings["height"].max(initial=0) - live["bytes"].sum(), 0)
            for row in filling if filling is not None else ():
                self.host.count_in_full(row, time, live, held)
            total = sum(held.values()) + folded + self.host.beside(time, readings)
            total = total if ran_out else float(self.host.cgroup_peaks(time + _NEAR).min(initial=total))
        else:
            held = on_a_gpu(self.pool, time, live, readings)
            total = sum(held.values())
        self._mark_extra(live, time, ran_out)
        requests, largest = by_request(self.pool.lifetimes, live)
        why, extra = cause.explain(live, largest, self.pool.lifetimes.blame.importing), float(live["extra"].sum())
        if not ran_out and (unrecorded := self._unrecorded(time, total - folded, live)) > max(extra, LEAST_NOTABLE):
            why, extra = cause.Explanation("unrecorded", unrecorded), extra + unrecorded
        if extra < np.clip(_NOISE_SHARE * total, MIB, LEAST_NOTABLE):
            why = cause.Explanation(None)
        if folded > max(extra, LEAST_NOTABLE):
            why, extra = cause.Explanation("folded", folded), extra + folded
        in_flight = max(self._in_flight(time, readings), len(requests))
        if why.cause == "job" and in_flight and (helpers := self._helpers(live)):
            why = why._replace(cause="helpers", helpers=helpers)
        measured, phase = set(readings["process"][readings["resident"] > 0].tolist()), self.phase(time)
        return Peak(
            device=self.pool.gpu.number if self.pool.gpu else None,
            time=time,
            phase="start-up" if why.cause in ("load", "job") and self.span and time < self.span.start else phase,
            bytes=total,
            limit=self.limit,
            cause=why.cause,
            extra_bytes=extra,
            cause_bytes=float(why.bytes),
            kept_bytes=float(why.kept),
            recorded_bytes=float(live["bytes"].sum()),
            in_flight=in_flight,
            helpers=why.helpers,
            requests=requests,
            sites=by_site(self.pool.lifetimes, live),
            processes=tuple(
                InProcess(self._capture.processes[index], held[index], index in measured)
                for index in sorted(held, key=lambda index: -held[index])
                if held[index]
            ),
            live=live,
            wanted_bytes=total,
        )

    def _readings(self, time: float) -> Array:
        readings = self.pool.readings[self.pool.readings["time"] == time]
        return np.asarray(readings[np.unique(readings["process"], return_index=True)[1]])

    def _still(self, mark: float) -> set[int]:
        """The processes that would have noted this mark at their next row, had they had one."""
        if self._readings(mark)["is_alone"].any():
            return set()
        earlier = self.pool.readings[~self.pool.readings["is_alone"] & (self.pool.readings["time"] < mark)]
        return set(earlier["process"].tolist())

    def lowest_mark(self) -> float:
        """The most that a peak can have been without being kept, even outside the part of the run that is judged."""
        readings = self.pool.readings[np.isin(self.pool.readings["time"], self.marks)]
        readings = readings[readings["place"] < PEAK_PLACES - 1]
        times, mark = np.unique(readings["time"], return_inverse=True)
        beyond_the_rows = np.bincount(mark, readings["resident"] - readings["level"])
        heights = np.bincount(mark, readings["height"]) / np.bincount(mark) + beyond_the_rows
        # One place is start-up's, whether or not it had a peak.
        heights = np.sort(heights[[self.phase(time) == "serving" for time in times.tolist()]])
        return float(heights[2 - PEAK_PLACES]) if len(heights) >= PEAK_PLACES - 2 else 0

    def is_only_for_a_shortage(self, mark: float) -> bool:
        """Whether the mark was made because memory ran out or a process died, and need be no peak."""
        return bool((self.pool.readings["place"][self.pool.readings["time"] == mark] == PEAK_PLACES - 1).all())

    def at_mark(self, time: float) -> Peak:
        readings = self._readings(time)
        return self._account(time, self.pool.live(time, readings), readings, self._still(time))

    def at_sample(self, time: float) -> Peak:
        """A sample is stamped once it has been read, which near a limit can take seconds. If a process in it had been
        killed by then, it is of the moment before that."""
        readings, processes = self.pool.readings[:0], self._capture.processes
        sampled = self.host.sampled_at(time) if self.host else set()
        moment = min([time, *(processes[at].ended for at in sampled if endings.may_have_been_killed(processes[at]))])
        return self._account(moment, self.pool.live(moment, readings), readings, sampled if moment < time else set())

    def at_death(self, index: int, filling: Array | None = None) -> Peak:
        """The last moment of a process that a signal ended. Its end is seen late, and the others may have freed much by
        then. So this is the moment with most live, of those at which it may have died.

        For an OOM kill, `filling` has the rows that it may have been filling, which count in full."""
        processes = self._capture.processes
        ends = np.minimum([one.ended for one in processes], self._capture.end)
        near = np.flatnonzero(abs(ends - ends[index]) <= _NEAR).tolist()
        gone = {index, *(at for at in near if endings.may_have_been_killed(processes[at]))}
        end = float(ends[list(gone)].min())
        start = min(max(self.pool.last_row(index), end - _SEEN_WITHIN), end)
        marks = self.marks[(self.marks >= start - _NEAR) & (self.marks <= end + _NEAR)].tolist()
        moments = [(float(np.clip(mark, start, end)), self._readings(mark)) for mark in marks]
        moments += [(time, self.pool.readings[:0]) for time in (end, start)]
        moments = [(time, readings[~np.isin(readings["process"], list(gone))]) for time, readings in moments]
        # Of two alike, one that was measured is better.
        time, readings = max(
            moments,
            key=lambda moment: self.pool.live(*moment)["bytes"].sum() * (1 + _NOISE_SHARE * bool(len(moment[1]))),
        )
        return self._account(time, self.pool.live(time, readings), readings, gone, filling is not None, filling)

    def at_failure(self, failure: np.void) -> Peak:
        """The moment when a GPU refused this row, as if it had been granted."""
        near = self.marks[(self.marks >= failure["born"]) & (self.marks <= failure["died"])]
        time = float(near[-1] if len(near) else failure["born"])
        readings = self._readings(time).copy()
        live = self.pool.live(time, readings)
        asked = np.zeros(1, live.dtype)
        for name in ("process", "stack", "request", "step"):
            asked[name] = failure[name]
        asked["bytes"], asked["rows"], asked["is_in_flight"] = failure["size"], 1, failure["request"] >= 0
        asked["site"] = self.pool.lifetimes.blame.site_of[failure["stack"]]
        readings["resident"][readings["process"] == failure["process"]] += failure["size"]
        return self._account(time, np.append(live, asked), readings, set(), ran_out=True)
