"""All that the model reads of one line: sums by epoch and by class of request.

The run is cut into epochs of equal progress. A tally's size does not depend on the number of blocks, and the tallies
of two processes, or of two sets of blocks, add up to that of both.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ...capture.format.image import Array

EPOCHS = 128
"""The shim keeps no row that dies within 1/128 of the run, so finer epochs would show nothing more."""
ALIVE = EPOCHS
"""Stands in place of the epoch of death, for a block that is still alive."""


@dataclass(frozen=True)
class Sums:
    """Sums over sampled blocks: of their weights, the weights' squares and their variances.
    Each sample stands for `weight` bytes, in `scale` blocks."""

    bytes: Array
    squares: Array
    variance: Array
    """The variance of `bytes`, from sampling alone."""

    @staticmethod
    def of(cells: Array, weight: Array, scale: Array, shape: tuple[int, ...]) -> "Sums":
        terms = weight, weight**2, weight**2 * (1 - 1 / scale)
        return Sums(*(np.bincount(cells, term, int(np.prod(shape))).astype(float).reshape(shape) for term in terms))

    def _planes(self) -> tuple[Array, Array, Array]:
        return self.bytes, self.squares, self.variance

    def __add__(self, other: "Sums") -> "Sums":
        return Sums(*(mine + theirs for mine, theirs in zip(self._planes(), other._planes(), strict=True)))

    def __getitem__(self, index: Any) -> "Sums":
        return Sums(*(plane[index] for plane in self._planes()))

    def over_classes(self) -> "Sums":
        return Sums(*(plane.sum(0) for plane in self._planes()))

    def samples(self) -> float:
        """How many equal, independent samples would be as telling (Kish's effective size)."""
        squares = float(self.squares.sum())
        return float(self.bytes.sum()) ** 2 / squares if squares else 0.0

    def usual_weight(self) -> float:
        total = float(self.bytes.sum())
        return float(self.squares.sum()) / total if total else 0.0

    def usual_size(self) -> float:
        """The mean size of the block that a byte is in.
        A mean over blocks would swing with each sample of a tiny one."""
        total = float(self.bytes.sum())
        return float((self.squares - self.variance).sum()) / total if total else 0.0


@dataclass(frozen=True)
class Tally:
    lifetimes: Array
    """Bytes that were freed, by epoch of birth and epoch of death."""
    lifetime_squares: Array
    freed: Sums
    """The same blocks, by epoch of birth."""
    alive: Sums
    """The blocks that are still alive, by class and epoch of birth."""
    exposure: Array
    """Requests, or else seconds, by class and epoch."""
    in_passing: float = 0.0
    """The typical bytes held at any one time by short-lived blocks, whose birth and death are put into the same
    epoch."""

    @staticmethod
    def of(born: Array, died: Array, classes: Array, weight: Array, scale: Array, exposure: Array) -> "Tally":
        """Tallies blocks, given an entry for each.
        `born` and `died` are epochs, and `classes` index the rows of `exposure`."""
        alive, dead = died == ALIVE, died != ALIVE
        cells = born[dead] * EPOCHS + died[dead]
        return Tally(
            np.bincount(cells, weight[dead], EPOCHS * EPOCHS).astype(float).reshape(EPOCHS, EPOCHS),
            np.bincount(cells, weight[dead] ** 2, EPOCHS * EPOCHS).astype(float).reshape(EPOCHS, EPOCHS),
            Sums.of(born[dead], weight[dead], scale[dead], (EPOCHS,)),
            Sums.of(classes[alive] * EPOCHS + born[alive], weight[alive], scale[alive], exposure.shape),
            exposure,
        )

    def __add__(self, other: "Tally") -> "Tally":
        """The tally of both, as of two processes. Their classes must be the same."""
        return Tally(
            self.lifetimes + other.lifetimes,
            self.lifetime_squares + other.lifetime_squares,
            self.freed + other.freed,
            self.alive + other.alive,
            self.exposure + other.exposure,
            self.in_passing + other.in_passing,
        )

    def mortal_level(self) -> Array:
        """The bytes held at the end of each epoch by blocks that were freed later."""
        return np.asarray(np.cumsum(self.freed.bytes - self.lifetimes.sum(0)) + self.in_passing)

    def level(self) -> Array:
        return np.asarray(self.mortal_level() + np.cumsum(self.alive.bytes.sum(0)))


def epochs_of(places: Array) -> Array:
    """The epoch of each place. A place is a share of the run from 0 to 1, or infinite for an event that has not
    happened, which gives ALIVE."""
    finite = np.minimum(np.minimum(places, 1) * EPOCHS, EPOCHS - 1).astype(int)
    return np.where(np.isinf(places), ALIVE, finite)
