"""95% bounds for a sum of sampled rows.

The sum is taken to be gamma distributed with the rows' own variance. The upper bound adds one more
of the heaviest sample, which may just have been missed (Fay and Feuer, 1997).
"""

from math import sqrt

_Z = 1.96


def _gamma_quantile(mean: float, variance: float, z: float) -> float:
    """Wilson and Hilferty's cube-root approximation."""
    spread = variance / (9 * mean * mean)
    return mean * max(0.0, 1 - spread + z * sqrt(spread)) ** 3


def bounds(total: float, variance: float, heaviest: float) -> tuple[float, float]:
    if total <= 0 or variance <= 0:
        return total, total
    low = _gamma_quantile(total, variance, -_Z)
    return low, max(total, _gamma_quantile(total + heaviest, variance + heaviest**2, _Z))
