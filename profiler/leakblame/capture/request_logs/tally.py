"""Collects a log's requests in bounded memory. They are kept one by one up to a limit, and then as counts over time."""

import numpy as np

from ..format.image import Array

MOST_REQUESTS = 400_000
_FIRST_SLOTS = 1 << 16
ROW = np.dtype(
    [
        *(("began", "f8"), ("ended", "f8"), ("label", "i4"), ("count", "i4"), ("outcome", "u1")),
        ("readings", "u1"),  # a bit for each reading of the log's times that gives this `ended`
        ("id", "S88"),
    ]
)


class Tally:
    def __init__(self, seconds: float) -> None:
        self._parts: list[Array] = [np.zeros(0, ROW)]
        self._slot = max(seconds, 1) / _FIRST_SLOTS
        self.is_summed = False

    def add(self, rows: Array) -> None:
        self._parts.append(rows)
        if sum(map(len, self._parts)) > MOST_REQUESTS:
            self.is_summed = True
            self._sum()
            while len(self._parts[0]) > MOST_REQUESTS / 2:
                self._slot *= 2
                self._sum()

    def relabel(self, numbers: Array) -> None:
        for part in self._parts:
            part["label"] = numbers[part["label"]]

    def _sum(self) -> None:
        """Merges the requests with the same label and outcome in each slot of time into one row, dated by the last."""
        ended, label, count, outcome, readings = (
            np.concatenate([part[name] for part in self._parts]) for name in (ROW.names or ())[1:-1]
        )
        self._parts.clear()
        slots = np.maximum(ended // self._slot, 0).astype(np.int64)
        keys = ((slots << 20 | label) << 2 | outcome) << 4 | readings
        _, first, group = np.unique(keys, return_index=True, return_inverse=True)
        rows = np.zeros(len(first), ROW)
        rows["label"], rows["outcome"], rows["readings"] = label[first], outcome[first], readings[first]
        rows["count"], last = np.bincount(group, count), ended[first]
        np.maximum.at(last, group, ended)
        rows["began"] = rows["ended"] = last
        self._parts.append(rows)

    def rows(self) -> Array:
        if self.is_summed:
            self._sum()
        self._parts = [np.concatenate(self._parts)]
        return self._parts[0]
