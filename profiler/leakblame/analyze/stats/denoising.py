"""The distribution of true sums, from a histogram of sampled ones.

A sampled sum with true value t has a variance of about d * t, where the dispersion d is near the sampling interval for
small blocks and 0 for large ones. So it is like d times a Poisson count with mean t / d. The largest of many such sums
is far above the largest true one. Expectation maximization finds the mixture of true values that best explains them
all.
"""

from typing import NamedTuple

import numpy as np

from ...capture.format.image import Array

_ROUNDS = 400
_LEAST_ERROR = 0.03
"""The values in one cell of the histogram differ by about this share anyway."""
_POINTS_BELOW = 8
"""How many halvings below the smallest sum are tried. Many sums of 0 may hide such a value."""


class Denoised(NamedTuple):
    values: Array
    """In ascending order."""
    shares: Array
    each: Array
    """The expected true value of each of the sums that were given."""

    def quantile(self, share: float) -> float:
        return float(self.values[min(int(np.searchsorted(np.cumsum(self.shares), share - 1e-6)), len(self.values) - 1)])


def denoise(sums: Array, dispersions: Array, counts: Array) -> Denoised:
    positive = sums[sums > 0]
    below = positive.min() / 2 ** np.arange(0.25, _POINTS_BELOW, 0.25) if len(positive) else positive
    values = np.unique(np.concatenate([sums, below]))
    dispersions = np.maximum(dispersions, np.maximum(sums * _LEAST_ERROR**2, 1))[:, None]
    means = np.maximum(values, 1e-9) / dispersions
    logs = sums[:, None] / dispersions * np.log(means) - means
    likelihoods = np.exp(logs - logs.max(1, keepdims=True))
    shares = np.full(len(values), 1 / len(values))
    for _ in range(_ROUNDS):
        shares *= counts / np.maximum(likelihoods @ shares, 1e-300) @ likelihoods / counts.sum()
    posterior = likelihoods * shares
    return Denoised(values, shares, posterior @ values / np.maximum(posterior.sum(1), 1e-300))
