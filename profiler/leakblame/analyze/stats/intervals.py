"""Bounds for a sum of sampled rows, and for the difference of two rates.

The sum is taken to be gamma distributed with the rows' own variance. The upper bound adds a part of one more
sample, which may just have been missed (after Fay and Feuer, 1997).
"""

from dataclasses import dataclass
from math import log, sqrt
from statistics import NormalDist

Z_95 = 1.96
_FALSE_ALARMS = 0.025
"""For one line alone, the chance that the truth is under the low end."""


def _gamma_quantile(mean: float, variance: float, z: float) -> float:
    """A gamma distribution's quantile at the normal score `z`, by Wilson and Hilferty's cube-root approximation."""
    spread = variance / (9 * mean * mean)
    return mean * max(0.0, 1 - spread + z * sqrt(spread)) ** 3


def bounds(total: float, variance: float, heaviest: float, z: float = Z_95) -> tuple[float, float]:
    if total + heaviest <= 0 or variance + heaviest <= 0:
        return total, total
    low = _gamma_quantile(total, variance, -z) if total > 0 else 0.0
    return low, max(total, _gamma_quantile(total + heaviest, variance + heaviest**2, z))


def z_for(lines: int) -> float:
    """The normal score for a low end when so many lines are tested, with Bonferroni's allowance."""
    return NormalDist().inv_cdf(1 - _FALSE_ALARMS / max(lines, 1))


@dataclass(frozen=True)
class Estimate:
    value: float = 0.0
    variance: float = 0.0

    def __add__(self, other: "Estimate") -> "Estimate":
        return Estimate(self.value + other.value, self.variance + other.variance)

    def times(self, factor: float) -> "Estimate":
        return Estimate(self.value * factor, self.variance * factor**2)

    def bounds(self) -> tuple[float, float]:
        """The low and high end of the 95% interval.
        Half a sample is added, as in Jeffreys's interval: a whole one would cover more than it says."""
        if self.value <= 0 or self.variance <= 0:
            return self.value, self.value
        mean = self.value + self.variance / self.value / 2
        low, high = (_gamma_quantile(mean, self.variance * mean / self.value, z) for z in (-Z_95, Z_95))
        return min(low, self.value), max(high, self.value)


def surprise(count: float, observed: float, expected: float) -> float:
    """Minus the log of the chance of so low a share of `count` events, by Chernoff's bound on the binomial."""
    if observed >= expected:
        return 0.0
    low = observed * log(observed / expected) if observed > 0 else 0.0
    return count * (low + (1 - observed) * log((1 - observed) / max(1 - expected, 1e-12)))
