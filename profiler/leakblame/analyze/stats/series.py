"""A line's bytes by epoch, with the exposure (requests or time) of each epoch, and the points where the rate
changes."""

from dataclasses import dataclass, replace

import numpy as np

from ...capture.format.image import Array
from .tally import Sums

_PRICE_OF_A_CHANGE = 7.0
"""What each cut costs, in log likelihood. A steady series of 128 epochs is then cut about once in a hundred."""
_WILDEST_PAIR = 10
"""Caps what one pair of neighbouring epochs adds to the scatter, as a multiple of the median pair. A larger difference
is a real change of rate, and not noise."""


@dataclass(frozen=True)
class Series:
    sums: Sums
    exposure: Array
    """Each epoch's share of the whole run's exposure."""
    epochs: Array

    def __len__(self) -> int:
        return len(self.epochs)

    def __getitem__(self, index: "slice | Array") -> "Series":
        return replace(self, sums=self.sums[index], exposure=self.exposure[index], epochs=self.epochs[index])

    @property
    def bytes(self) -> float:
        return float(self.sums.bytes.sum())

    @property
    def share(self) -> float:
        return float(self.exposure.sum())

    @property
    def rate(self) -> float:
        """The bytes that a whole run would leave at this rate."""
        return self.bytes / self.share if self.share else 0.0

    @property
    def increments(self) -> float:
        """The effective number of equal increments in which the bytes came. All of one epoch's blocks are one
        increment."""
        return effective_count(self.sums.bytes)

    def halves(self) -> tuple["Series", "Series"]:
        middle = int(np.searchsorted(np.cumsum(self.exposure) - self.exposure / 2, self.share / 2))
        return self[:middle], self[middle:]


def effective_count(amounts: Array) -> float:
    """How many equal amounts would be as evenly spread as these (Kish's effective size)."""
    return float(amounts.sum() ** 2 / (amounts**2).sum()) if amounts.any() else 0.0


def scatter(amounts: Array, exposure: Array) -> float:
    """The ratio of variance to mean of the amounts. It is estimated from the differences between neighbouring epochs,
    so that a trend adds little to it."""
    both, exposed = amounts[:-1] + amounts[1:], exposure[:-1] * exposure[1:]
    usable = (both > 0) & (exposed > 0)
    if not usable.any():
        return 0.0
    excess = amounts[:-1] * exposure[1:] - amounts[1:] * exposure[:-1]
    pairs = excess[usable] ** 2 / (exposed * both)[usable]
    return float(np.minimum(pairs, _WILDEST_PAIR * np.median(pairs)).mean())


def unit(series: Series) -> float:
    """The bytes of one independent event: a sample, or more if they come in clumps."""
    sums = series.sums[series.sums.bytes > 0]
    # The sampling interval adapts. Use nearly its largest value, so that coarser sampling is not taken for a change.
    coarsest = float(np.quantile(sums.variance / sums.bytes, 0.9))
    return max(float(np.median(sums.squares / sums.bytes)), coarsest, scatter(series.sums.bytes, series.exposure))


def segments(series: Series) -> list[int]:
    """Where each stretch of constant rate starts: the best Poisson fit, at a price for each change."""
    filled = np.flatnonzero(series.sums.bytes)
    if not len(filled):
        return [0]
    # The best place for a change is never in the midst of empty epochs.
    edges = np.unique(np.concatenate([[0, len(series)], filled, filled + 1]))
    events = np.append(0, np.cumsum(series.sums.bytes))[edges] / unit(series)
    exposure = np.append(0, np.cumsum(series.exposure))[edges]
    count = np.maximum(events - events[:, None], 1e-300)
    fit = count * np.log(count / np.maximum(exposure - exposure[:, None], 1e-8)) - _PRICE_OF_A_CHANGE
    best, previous = np.zeros(len(edges)), np.zeros(len(edges), int)
    for end in range(1, len(edges)):
        totals = best[:end] + fit[:end, end]
        previous[end] = totals.argmax()
        best[end] = totals[previous[end]]
    starts = [int(previous[-1])]
    while starts[-1]:
        starts.append(int(previous[starts[-1]]))
    return [int(edges[at]) for at in reversed(starts)]
