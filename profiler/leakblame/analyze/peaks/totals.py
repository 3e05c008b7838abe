"""What each process held at one moment, by the kernel's figures or a GPU's."""

import numpy as np

from ...capture.format.image import Array
from ...capture.format.layout import Kind
from ..finding import Level
from ..ledger.beside import beside_the_processes, outside_the_samples
from ..ledger.entries import Ledger
from ..stats.grouping import groups
from .live import Pool

_FILLED_WITHIN = 3
"""A block that is this many seconds older than a sample has been filled as far as it will be."""


def _trim(live: Array, own: Array, most: float) -> None:
    """Lowers the bytes of the records `own` to a total of `most`. Large blocks that nobody has measured go first."""
    for chosen in (own[live["may_be_untouched"][own]], own):
        surplus, total = live["bytes"][own].sum() - most, live["bytes"][chosen].sum()
        if surplus > 0 and total > 0:
            live["bytes"][chosen] *= max(1 - surplus / total, 0)


def _shared_rows(readings: Array | np.void) -> Array:
    """The bytes of rows that are anonymous shared memory. Segments have no part in a level."""
    return np.asarray(np.clip(readings["level"] - readings["resident"], 0, readings["shared"]))


class HostTotals:
    def __init__(self, pool: Pool, ledger: Ledger) -> None:
        self._pool, self._ledger, self._samples = pool, ledger, pool.capture.watched.samples
        resident = ledger.resident
        self.charged = resident.charged()
        self.of_samples = resident.charged_by_sample()
        known = np.flatnonzero(resident.process >= 0)
        self.samples_of = {int(resident.process[rows[0]]): rows for rows in groups(resident.process[known], known)}
        beside = beside_the_processes(ledger)
        # What is unexplained in one snapshot alone is mostly a heap walk's copy.
        times, unexplained = beside["unexplained"]
        beside["unexplained"] = Level(times, np.minimum(unexplained, np.append(unexplained[:1], unexplained[:-1])))
        self._outside, self._beside = outside_the_samples(ledger), list(beside.values())

    def cgroup_peaks(self, since: float) -> Array:
        """The readings of memory.peak from this time on, if the cgroup holds only this tree."""
        cgroup, last = self._pool.capture.watched.cgroup, self._ledger.last
        peaks = cgroup["peak"][(cgroup["peak"] > 0) & (cgroup["time"] >= since)]
        return np.asarray(peaks if last and last.source == "cgroup" else peaks[:0])

    def segments(self, times: Array) -> Array:
        """The sizes of the shared memory segments at these times, which must be in order."""
        rows = self._pool.capture.rows[self._pool.capture.rows["kind"] == Kind.SHM]
        born, died = (
            np.bincount(np.searchsorted(times, rows[name]), rows["size"], len(times) + 1) for name in ("born", "died")
        )
        return np.asarray(np.cumsum(born - died)[:-1])

    def beside(self, time: float, readings: Array | None = None) -> float:
        """What is charged beyond the processes' anonymous memory, and beyond what `readings` have of their mappings."""
        counted = 0 if readings is None else _shared_rows(readings).sum()
        outside = max(float(np.interp(time, *self._outside) - counted), 0)
        return self._ledger.segments(time) + outside + sum(float(np.interp(time, *level)) for level in self._beside)

    def level(self, time: float) -> float:
        return float(np.interp(time, *self.charged)) + self.beside(time) if len(self.charged.times) else 0.0

    def live_at_sample(self, time: float) -> float:
        """The shims' own count of live heap and objects, if there is a sample at just this time."""
        samples = self._samples[self._samples["time"] == time]
        return float((samples["heap"] + samples["python"]).sum())

    def sampled_at(self, time: float) -> set[int]:
        """The processes that are in a sample at just this time."""
        return set(self._ledger.resident.process[self._samples["time"] == time].tolist()) - {-1}

    def around(self, index: int, time: float) -> tuple[int | None, int | None]:
        """The process's last sample up to this time, and its first one after."""
        rows = self.samples_of.get(index, np.zeros(0, int))
        at = int(np.searchsorted(self._samples["time"][rows], time, "right"))
        return int(rows[at - 1]) if at else None, int(rows[at]) if at < len(rows) else None

    def _measured(self, reading: np.void) -> float:
        index, resident = int(reading["process"]), float(reading["resident"])
        resident += float(_shared_rows(reading))
        near = next((at for at in self.around(index, reading["time"]) if at is not None), None)
        if near is not None and (
            self._ledger.resident.inherited[index] or not self._pool.capture.processes[index].forked
        ):
            sample = self._samples[near]
            return max(float(self.of_samples[near] + resident - sample["anonymous"] - sample["swap"]), 0)
        return max(resident - reading["inherited"] * self._pool.capture.processes[index].forked, 0)

    def _estimated(self, index: int, time: float, live: Array, is_still: bool) -> float:
        """A process `is_still` if it made and freed no row after `time`, so that `live` is all that it had."""
        before, after = self.around(index, time)
        if after is not None and is_still:
            return float(self.of_samples[after])
        if after is not None:
            # Samples may be far apart, so the rows say how much of the change between them had come.
            low = 0 if before is None else self.of_samples[before]
            known = 0 if before is None else self._samples["heap"][before] + self._samples["python"][before]
            if before is not None and self._samples["time"][before] == time:
                return float(low)
            between = np.median([low, low + live["bytes"].sum() - known, self.of_samples[after]])
            since = time - self._samples["time"][before] if before is not None else np.inf
            is_unsampled = (live["age"] < since) & (live["life_left"] < self._samples["time"][after] - time)
            return float(max(between, min(low, self.of_samples[after]) + live["bytes"][is_unsampled].sum()))
        if before is not None and not is_still:
            return float(self.of_samples[before])
        if before is None:
            return float(live["bytes"].sum())
        sample, since = self._samples[before], time - self._samples["time"][before]
        older = live["bytes"][live["age"] > since + _FILLED_WITHIN].sum()
        freed = max(sample["heap"] + sample["python"] - live["bytes"][live["age"] > since].sum(), 0)
        kept = max(self.of_samples[before] - freed, 0) + live["bytes"][live["age"] <= since].sum()
        return float(max(kept, min(older, self.of_samples[before]) + live["bytes"].sum() - older))

    def by_process(self, time: float, live: Array, readings: Array, still: set[int]) -> dict[int, float]:
        """The bytes of each process that was there. `live` is lowered to what the kernel says was resident."""
        capture, found = self._pool.capture, {}
        measured = {int(one["process"]): one for one in readings if one["resident"]}
        # A sample may have a process just before its file begins, or just after it has called exit.
        sampled = self.sampled_at(time)
        private = np.flatnonzero(~live["is_shm"])
        rows_of = {int(live["process"][rows[0]]): rows for rows in groups(live["process"][private], private)}
        for index, process in enumerate(capture.processes):
            own = rows_of.get(index, private[:0])
            if index in measured:
                found[index] = self._measured(measured[index])
                _trim(live, own, measured[index]["resident"] + measured[index]["shared"])
            elif process.started <= time <= process.ended or index in sampled:
                found[index] = self._estimated(index, time, live[own], index in still)
                if index in readings["process"]:  # it could not ask the kernel, but all its rows are known
                    found[index] = max(found[index], live["bytes"][own].sum())
                _trim(live, own, found[index] + self._ledger.resident.inherited[index])
        _trim(live, np.flatnonzero(live["is_shm"]), self._ledger.segments(time))
        return found

    def _filled_since_measured(self, index: int, live: Array, held: float) -> float:
        """What a process has gained beyond its rows since a snapshot last saw how much of each was resident."""
        time = max((entry.time for entry in self._ledger.entries if index in entry.processes), default=None)
        if time is None:
            return 0
        readings = self._pool.readings[:0]
        earlier = self._pool.live(time, readings)
        was_held = self.by_process(time, earlier, readings, set()).get(index, 0)
        now, then = (rows["bytes"][(rows["process"] == index) & ~rows["is_shm"]].sum() for rows in (live, earlier))
        return float(max(held - now - (was_held - then), 0))

    def count_in_full(self, row: np.void, time: float, live: Array, held: dict[int, float]) -> None:
        """Raises `live` and `held` as if this row, which its process was filling, had been filled."""
        index = int(row["process"])
        is_it = (live["process"] == index) & (live["age"] == time - row["born"]) & (live["stack"] == row["stack"])
        for at in np.flatnonzero(is_it)[:1].tolist():
            lacking = max(row["size"] - live["bytes"][at], 0)
            filled = self._filled_since_measured(index, live, held.setdefault(index, 0))
            live["bytes"][at] += lacking
            held[index] += max(lacking - filled, 0)


def on_a_gpu(pool: Pool, time: float, live: Array, readings: Array) -> dict[int, float]:
    """The bytes that each process had in use. Its tensors are sampled, so they are lowered to PyTorch's own count."""
    assert pool.gpu
    found = {}
    for index in {at for at, _ in pool.gpu.numbers}:
        process, own = pool.capture.processes[index], np.flatnonzero(live["process"] == index)
        if len(reading := readings[readings["process"] == index]):
            found[index] = float(reading["resident"][0])
            _trim(live, own, found[index])
        elif process.started <= time <= process.ended:
            use = pool.gpu.use(time, np.array([index]))
            found[index] = max(use.tensors + use.other, live["bytes"][own].sum())
    return found
