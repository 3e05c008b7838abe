"""Bounds for a sum of sampled rows, and for the difference of two rates.

The sum is taken to be gamma distributed with the rows' own variance. The upper bound adds a part of one more
sample, which may just have been missed (after Fay and Feuer, 1997).
"""

from dataclasses import dataclass
from math import exp, lgamma, log, sqrt
from statistics import NormalDist

Z_95 = 1.96
"""The normal score for a two-sided 95% interval."""
_FALSE_ALARMS = 0.025
"""The chance that the true value is below the lower bound, when only one line is tested."""
_FAR_FROM_THE_LIMIT = 4
_LOWEST_PERCENT = 20
_POISSON_TERMS = 60


def _gamma_quantile(mean: float, variance: float, z: float) -> float:
    """A gamma distribution's quantile at the normal score `z`, by Wilson and Hilferty's cube-root approximation."""
    spread = variance / (9 * mean * mean)
    return mean * max(0.0, 1 - spread + z * sqrt(spread)) ** 3


def bounds(total: float, variance: float, heaviest: float, z: float = Z_95) -> tuple[float, float]:
    """The lower and upper bound of a sampled total. `heaviest` is the weight of one more sample that may just have been
    missed, and raises only the upper bound."""
    if total + heaviest <= 0 or variance + heaviest <= 0:
        return total, total
    low = _gamma_quantile(total, variance, -z) if total > 0 else 0.0
    return low, max(total, _gamma_quantile(total + heaviest, variance + heaviest**2, z))


def z_for(lines: int) -> float:
    """The normal score to use for a lower bound when this many lines are tested (Bonferroni's correction)."""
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
        """The lower and upper bound of the 95% interval. Half a sample is added, as in Jeffreys's interval. A whole
        sample would make the interval cover more than 95%."""
        if self.value <= 0 or self.variance <= 0:
            return self.value, self.value
        mean = self.value + self.variance / self.value / 2
        low, high = (_gamma_quantile(mean, self.variance * mean / self.value, z) for z in (-Z_95, Z_95))
        return min(low, self.value), max(high, self.value)


def _at_least(count: float, mean: float) -> float:
    """The chance that a Poisson count with this mean is at least `count`."""
    return sum(exp((count + more) * log(mean) - mean - lgamma(count + more + 1)) for more in range(_POISSON_TERMS))


def low_once_found(estimate: Estimate, needed: int) -> float:
    """The lower bound of an estimate that is reported only if it has `needed` samples. Near that limit, the runs that
    report it are those that got many by chance, so the bound is lower than usual."""
    low = estimate.bounds()[0]
    if estimate.variance <= 0 or (count := estimate.value**2 / estimate.variance) > _FAR_FROM_THE_LIMIT * needed:
        return low
    means = (count * step / 100 for step in range(_LOWEST_PERCENT, 101))
    mean = next((one for one in means if _at_least(count, one) >= _FALSE_ALARMS * _at_least(needed, one)), count)
    return min(low, estimate.value * mean / count)


def surprise(count: float, observed: float, expected: float) -> float:
    """How unlikely it is that a share of only `observed` of `count` events is seen, where `expected` was due.

    The result is minus the log of the probability, by Chernoff's bound on the binomial distribution. So 7 means about
    one in a thousand.
    """
    if observed >= expected:
        return 0.0
    low = observed * log(observed / expected) if observed > 0 else 0.0
    return count * (low + (1 - observed) * log((1 - observed) / max(1 - expected, 1e-12)))
