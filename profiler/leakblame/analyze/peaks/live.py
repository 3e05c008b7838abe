"""The blocks that were live at one moment, on the host or on one GPU."""

from math import inf

import numpy as np

from ...capture.format.image import Array, columns
from ...capture.format.layout import OF_A_CACHE, Flag, Kind, Outcome, PartFlag
from ..tables.gpus import Gpu
from ..tables.lifetimes import ON_THE_HOST, Lifetimes
from ..tables.pools import pool_expansions

LIVE = np.dtype(
    [
        *[(name, "f8") for name in ("bytes", "extra", "age", "life_left", "spread")],
        *[(name, "i4") for name in ("process", "stack", "site", "request", "step", "rows")],
        *[(name, "?") for name in ("is_in_flight", "is_of_several", "is_garbage", "is_shm", "may_be_untouched")],
    ]
)
"""One row, or the sum of several. `life_left` is infinite if it was never freed, and `spread` is how many seconds
longer the last of them lived. If it `is_of_several` requests, `request` is only one of them. `extra` is filled in
later."""

_LARGE = 1 << 20
_SPARSE = 4 << 20
"""Smaller blocks are taken to be filled. Most are never measured, and the few that are may be caught half way."""


class Pool:
    """The host's memory if `gpu` is None. `touched` has the share that is resident of each row of the lifetimes."""

    def __init__(self, lifetimes: Lifetimes, touched: Array, gpu: Gpu | None = None) -> None:
        self.lifetimes, self.gpu, self.capture = lifetimes, gpu, lifetimes.capture
        rows, peaks = self.capture.rows, self.capture.peaks
        if gpu:
            is_counted = np.isin(rows["kind"], (Kind.DEVICE, Kind.POOLED, Kind.TENSORS))
            is_counted &= gpu.has(rows["process"], rows["device"]) & ~pool_expansions(self.capture)
            is_counted &= rows["resident"] != OF_A_CACHE
        else:
            is_counted = np.isin(rows["kind"], ON_THE_HOST)
        self._index = np.flatnonzero(is_counted & (rows["flags"] & Flag.FAILED == 0))
        self._born, self._died, self._process, self._kind, self._is_in_peaks, size, scale = columns(
            rows, self._index, "born", "died", "process", "kind", "is_in_peaks", "size", "scale"
        )
        self._is_in_peaks &= (self._kind != Kind.SHM) & (self._kind != Kind.TENSORS)
        self._ends = np.array([one.ended for one in self.capture.processes])
        self._weight, self._is_judged = size * scale, np.zeros(len(size), bool)
        is_of_an_open_request = (lifetimes.stream >= 0) | (lifetimes.outcome == Outcome.IN_FLIGHT)
        judged = np.flatnonzero(is_counted[lifetimes.index] & ~is_of_an_open_request)
        touched = np.where(lifetimes.size >= _SPARSE, touched, 1)
        places = np.searchsorted(self._index, lifetimes.index[judged])
        self._weight[places], self._is_judged[places] = (lifetimes.weight * touched)[judged], True
        self.readings, self._parts = peaks.readings[self.has(peaks.readings)], peaks.parts[self.has(peaks.parts)]
        self._discount_parts(size, scale)

    def _discount_parts(self, size: Array, scale: Array) -> None:
        """The shim measures only large blocks as they die. Small mappings are taken to be as resident as the rows of
        their stack, or a cache of sparse ones would seem larger at a peak than at any other time."""
        small = np.flatnonzero(self._is_judged & (size < _SPARSE))
        whole, stacks, parts = (size * scale)[small], self.capture.rows["stack"][self._index[small]], self._parts
        absent = np.maximum(whole - self._weight[small], 0) * (self._kind[small] == Kind.MMAP)
        length = int(parts["stack"].max(initial=0)) + 1
        shares = np.bincount(stacks, absent, length) / np.maximum(np.bincount(stacks, whole, length), 1)
        parts["bytes"] *= 1 - shares[parts["stack"]] * (parts["bytes"] < _SPARSE * parts["rows"])

    def has(self, table: Array) -> Array:
        """Which records of one of the capture's tables of peaks are about this pool."""
        is_on_the_host = table["device"] < 0
        return np.asarray(
            self.gpu.has(table["process"], table["device"]) & ~is_on_the_host if self.gpu else is_on_the_host
        )

    def marks(self) -> Array:
        """The times of the peaks that the shims kept. A place's earlier peaks have been overwritten in some files."""
        readings = np.sort(self.readings, order="time")
        newest = {
            (place, process if is_alone else -1): time
            for time, place, process, is_alone in readings[["time", "place", "process", "is_alone"]].tolist()
        }
        return np.unique(list(newest.values()))

    def _alive(self, times: Array) -> Array:
        is_there = (self._ends >= times)[self._process] | (self._kind == Kind.SHM)
        return np.asarray((self._born <= times[self._process]) & (self._died > times[self._process]) & is_there)

    def kept_by_site(self, time: float) -> Array:
        """The bytes of each site at this time, without what lives only as long as its request."""
        kept = np.flatnonzero(self._alive(np.full(len(self.capture.processes), time)) & self._is_judged)
        blame = self.lifetimes.blame
        return np.bincount(
            blame.site_of[self.capture.rows["stack"][self._index[kept]]], self._weight[kept], len(blame.sites)
        )

    def last_row(self, process: int) -> float:
        """When the process last made a row that is known."""
        return float(self._born[self._process == process].max(initial=0))

    def held_at_the_end(self) -> Array:
        """The bytes that each process never freed."""
        lasting = self._died == inf
        return np.bincount(self._process[lasting], self._weight[lasting], len(self.capture.processes))

    def _of_rows(self, times: Array, has_parts: Array) -> Array:
        places = np.flatnonzero(self._alive(times) & ~(has_parts[self._process] & self._is_in_peaks))
        rows = self.capture.rows.take(self._index[places])
        live, time = np.zeros(len(rows), LIVE), times[rows["process"]]
        for name in ("process", "stack", "request", "step"):
            live[name] = rows[name]
        live["bytes"], live["rows"], live["is_shm"] = self._weight[places], 1, rows["kind"] == Kind.SHM
        live["age"], live["life_left"] = time - rows["born"], rows["died"] - time
        live["is_in_flight"] = np.append(self.capture.requests["ended"], -inf)[rows["request"]] >= time
        live["is_of_several"] = rows["flags"] & (Flag.GUESSED | Flag.ALONE) == Flag.GUESSED
        live["is_garbage"], live["may_be_untouched"] = rows["flags"] & Flag.COLLECTED, rows["size"] >= _LARGE
        return live

    def _of_parts(self, readings: Array) -> Array:
        """Two places may have the same time, so the parts are chosen by their place."""
        own, wanted = (table["process"].astype(np.int64) << 8 | table["place"] for table in (self._parts, readings))
        parts = self._parts[np.isin(own, wanted)]
        live = np.zeros(len(parts), LIVE)
        for name in ("bytes", "age", "life_left", "process", "stack", "request", "step", "rows"):
            live[name] = parts[name]
        spread = np.minimum(parts["spread"], 99)
        live["spread"] = parts["life_left"] * spread / (100 - spread)
        live["is_in_flight"] = (parts["request"] >= 0) & (parts["flags"] & PartFlag.OF_ENDED == 0)
        live["is_of_several"] = parts["flags"] & (PartFlag.OF_SEVERAL | PartFlag.OF_ENDED)
        live["is_garbage"] = parts["flags"] & PartFlag.COLLECTED
        return live

    def live(self, time: float, readings: Array) -> Array:
        """What was live at `time`. A process that has one of the `readings` is taken as it was at that reading.

        The log of freed rows lacks those that died young, so without a reading only the larger blocks are seen."""
        times, has_parts = np.full(len(self.capture.processes), time), np.zeros(len(self.capture.processes), bool)
        times[readings["process"]], has_parts[readings["process"]] = readings["time"], True
        live = np.concatenate([self._of_rows(times, has_parts), self._of_parts(readings)])
        live["site"] = self.lifetimes.blame.site_of[live["stack"]]
        return np.asarray(live[(live["bytes"] > 0) | live["may_be_untouched"]])
