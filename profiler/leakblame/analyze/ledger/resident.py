"""The tree's anonymous memory at each of the watcher's cheap samples, with pages that forked processes share counted
once.

RSS counts a shared page in every process. So a forked process is charged only what its RSS has gained since the fork.
Copying a page does not move RSS at all. That is measured less often, by PSS, and interpolated.
"""

import numpy as np

from ...capture.format.image import Array
from ...capture.model import Capture
from ...capture.watched import SHARE
from ..finding import Level
from ..stats.grouping import groups


def _keys(table: Array, pids: Array) -> Array:
    """A number for each pair of a row's time and a PID."""
    return np.asarray(np.unique(table["time"], return_inverse=True)[1].astype(np.int64) << 32 | pids.astype(np.int64))


def _processes(capture: Capture, table: Array) -> Array:
    """The index of each row's process, or -1."""
    found = np.full(len(table), -1)
    for rows in groups(table["pid"], np.arange(len(table))):
        pid, times = int(table["pid"][rows[0]]), table["time"][rows]
        first, last = (capture.process_at(pid, time) for time in (times[0], times[-1]))
        found[rows] = first if first == last else [capture.process_at(pid, time) for time in times.tolist()]
    return found


class Resident:
    def __init__(self, capture: Capture) -> None:
        self._capture, samples = capture, capture.watched.samples
        self.process = _processes(capture, samples)
        self.times, self.moment = np.unique(samples["time"], return_inverse=True)
        """For each sample, `process` is the index of its process and `moment` that of its time."""
        self._ppids = np.array([one.ppid for one in capture.processes] + [0])
        self.inherited = self._inherited()
        """For each process, the anonymous bytes that it shared with its parent when it was forked."""
        own, self._shared = self._own(samples, self.process)
        self.own = own + samples["page_tables"] + samples["swap"] * (self._shared == 0)
        """For each sample, what its process is charged, apart from the pages that it has copied."""
        self.copied_share = self._measure_copies()

    def _parents(self, table: Array, process: Array) -> Array:
        """For each row, the row of its process's parent at the same time, or -1."""
        keys, wanted = _keys(table, table["pid"]), _keys(table, self._ppids[process])
        order = np.argsort(keys)
        found = order[np.minimum(np.searchsorted(keys[order], wanted), len(keys) - 1)]
        return np.where(keys[found] == wanted, found, -1)

    def _inherited(self) -> Array:
        capture, samples, shares = self._capture, self._capture.watched.samples, self._capture.watched.shares
        seen_sharing = set(shares["pid"][shares["parent"] > 0].tolist())
        is_forked = [
            one.forked or not (one.recorded or one.is_shimless) or (one.attached and one.pid in seen_sharing)
            for one in capture.processes
        ]
        indices, first = np.unique(self.process, return_index=True)
        parents, inherited = self._parents(samples, self.process)[first], np.zeros(len(capture.processes) + 1)
        # Either may have grown between the fork and the sample.
        inherited[indices] = np.minimum(samples["anonymous"][first], samples["anonymous"][parents]) * (parents >= 0)
        return np.asarray(inherited * np.append(is_forked, False))

    def _own(self, table: Array, process: Array) -> tuple[Array, Array]:
        """For each row, its own anonymous bytes and those that it inherited. What a parent frees after a fork lives on
        in its children, so it is still charged for that. Once it has ended, one of them is."""
        parents, resident = self._parents(table, process), table["anonymous"].copy()
        shared = self.inherited[process]
        has_a_parent, orphans = (shared > 0) & (parents >= 0), np.flatnonzero((shared > 0) & (parents < 0))
        np.maximum.at(resident, parents[has_a_parent], shared[has_a_parent])
        orphans = orphans[np.argsort(-shared[orphans], kind="stable")]
        shared[orphans[np.unique(_keys(table, self._ppids[process])[orphans], return_index=True)[1]]] = 0
        # Until a vfork child calls exec, its RSS is its parent's.
        started = np.array([one.started for one in self._capture.processes] + [0])[process]
        return np.maximum(resident - shared, 0) * ((table["time"] >= started) | (parents < 0)), shared

    def _shares(self) -> Array:
        """The readings of PSS. Captures of formats 1 and 2 have none, so their snapshots serve, but for those in which
        a heap walk's copy had a share of the pages."""
        capture = self._capture
        if len(capture.watched.shares):
            return capture.watched.shares
        forked = [capture.processes[at] for at in np.flatnonzero(self.inherited)]
        family = {pid for one in forked for pid in (one.pid, one.ppid)}
        walks = [one for one in capture.walks if capture.processes[one.process].pid in family]
        rows = [
            (snapshot.time, one.pid, 0, *one.anonymous())
            for snapshot in capture.watched.snapshots
            if not any(walk.was_running_at(snapshot.time) for walk in walks)
            for one in snapshot.processes
            if one.pid in family
        ]
        return np.array(rows, SHARE)

    def _measure_copies(self) -> Level:
        """The share of what was inherited that has been copied: at the first fork, and then at each reading."""
        shares = self._shares()
        own, shared = self._own(shares, _processes(self._capture, shares))
        times, moment = np.unique(shares["time"], return_inverse=True)
        copied, inherited = (np.bincount(moment, one, len(times)) for one in (shares["proportional"] - own, shared))
        is_known = inherited > 0
        share = np.clip(copied[is_known] / inherited[is_known], 0, 1)
        if not len(share):
            return Level(np.zeros(2), np.zeros(2))
        # Nothing had been copied at the first fork, if that was seen. A heap walk can put the first reading off.
        first = min((self._capture.processes[at] for at in np.flatnonzero(self.inherited)), key=lambda one: one.started)
        times, was_seen = times[is_known], not first.attached and first.started >= self._capture.since
        return Level(np.append(min(first.started, times[0]), times), np.append(0 if was_seen else share[0], share))

    def sum(self, values: Array, processes: Array | None = None) -> Level:
        """The sum at each time of a value for each sample, over the processes with these indices, or over all."""
        values = values if processes is None else values * np.isin(self.process, processes)
        return Level(self.times, np.bincount(self.moment, values, len(self.times)).astype(float))

    def _copied_by_sample(self) -> Array:
        return np.asarray(self._shared * np.interp(self.times, *self.copied_share)[self.moment])

    def copied(self, processes: Array | None = None) -> Level:
        return self.sum(self._copied_by_sample(), processes)

    def reused(self, processes: Array) -> Level:
        """What these forked processes have allocated without their RSS rising. Such blocks lie in inherited pages, or
        took the place of some, and so are among the copied bytes."""
        samples = self._capture.watched.samples
        return self.sum(np.maximum(samples["heap"] + samples["python"] - self.own, 0) * (self._shared > 0), processes)

    def charged_by_sample(self) -> Array:
        return np.asarray(self.own + self._copied_by_sample())

    def charged(self, processes: Array | None = None) -> Level:
        return self.sum(self.charged_by_sample(), processes)

    def alive_at(self, time: float) -> Array:
        """The indices of the processes in the last sample up to this time."""
        found = self.process[self.moment == np.searchsorted(self.times, time, "right") - 1]
        return np.asarray(found[found >= 0])
