"""How large the sum of several independent draws can get."""

import numpy as np

from ...capture.format.image import Array

_TILTS = 2 ** np.arange(-12, 8, 0.25)


def rarely_exceeded(values: Array, weights: Array, count: int, chance: float) -> float:
    """A bound that the sum of `count` draws from these values exceeds with at most this chance.

    It is Chernoff's: for any t > 0, P(sum > a) <= M(t) ** count * exp(-t * a), where M(t) is the mean of exp(t *
    value).
    """
    if count <= 0 or not (most := float(values.max(initial=0))):
        return 0.0
    means = np.exp(np.outer(_TILTS, values / most - 1)) @ (weights / weights.sum())
    bounds = count + (count * np.log(np.maximum(means, 1e-300)) - np.log(chance)) / _TILTS
    return most * min(float(bounds.min()), count)
