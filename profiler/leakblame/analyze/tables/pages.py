"""Resident bytes by address, from one of the watcher's measurements."""

import numpy as np

from ...capture.format.image import Array


class Pages:
    """A process's resident bytes, to be looked up by address. A piece is a range of addresses that was measured as one,
    and its bytes are taken to be spread evenly."""

    def __init__(self, pieces: Array) -> None:
        self.pieces = pieces = np.sort(pieces, order="start")
        self.total = float(pieces["bytes"].sum())
        after = np.cumsum(pieces["bytes"])
        self._edges = np.append(0, np.column_stack([pieces["start"], pieces["start"] + pieces["length"]]).ravel())
        self._below = np.append(0, np.column_stack([after - pieces["bytes"], after]).ravel())

    def resident(self, start: Array, length: Array) -> Array:
        low = start.astype(float)
        high, edges, below = low + length, self._edges, self._below
        return np.asarray(np.interp(high, edges, below) - np.interp(low, edges, below))

    def covered(self, rows: Array) -> float:
        """The resident bytes that lie under any of these rows, which may overlap."""
        rows = rows[np.argsort(rows["address"])]
        start = rows["address"].astype(float)
        end = np.maximum.accumulate(start + rows["size"])
        start[1:] = np.maximum(start[1:], end[:-1])
        return float(self.resident(start, end - start).sum())

    def mapped(self, start: Array, length: Array) -> Array:
        """The same as `resident`, with pages that other processes share counted in full."""
        share = self.share_at(start)
        return np.asarray(self.resident(start, length) / np.where(share, share, 1))

    def share_at(self, address: Array) -> Array:
        """For each address, this process's share of the page there, which is under 1 if other processes map it too. It
        is 0 outside every piece."""
        if not len(self.pieces):
            return np.zeros(len(address))
        piece = self.pieces[np.maximum(np.searchsorted(self.pieces["start"], address, "right") - 1, 0)]
        return np.where((address >= piece["start"]) & (address < piece["start"] + piece["length"]), piece["share"], 0)
