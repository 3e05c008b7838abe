"""Judges a set of lifetimes by the shape of its live bytes along an axis from 0 to 1."""

import enum
from dataclasses import dataclass, replace
from math import inf, log

import numpy as np

from ..capture.image import Array
from .finding import Verdict

BINS = 256
LEAST_SAMPLES = 8
"""Independent survivors in the last three quarters. Where rows also die, it takes 4.5 standard errors."""
_WITH_DEATHS = 4.5**2
_BRIEF = 0.05
"""A row that lives for less of the run is a buffer in passing."""
_SLIVER = 1 / 64
"""The shim keeps no row that dies within 1/128 of the run, so the newest survivors prove nothing."""
_LATEST_ONSET = 0.6
_MOST_LUMPS = 8
_LEAST_STAIRS = 5


class Reason(enum.Enum):
    STEADY = "steady"
    AMORTIZED = "amortized"
    START_UP = "start-up"
    WARM_UP = "warm-up"
    FILLED = "filled"
    EVICTS = "evicts"
    SAWTOOTH = "sawtooth"
    GARBAGE = "garbage"
    RELEASED = "released"
    UNTOUCHED = "untouched"
    CONCAVE = "concave"
    PAUSED = "paused"
    THIN = "thin"
    YOUNG = "young"
    MAYBE_GARBAGE = "maybe-garbage"
    MAYBE_REPLACING = "maybe-replacing"
    MAYBE_WARMING = "maybe-warming"
    MAYBE_NAMES = "maybe-names"


_LEAKS = {Reason.STEADY, Reason.AMORTIZED}
_UNDECIDED = {
    Reason.CONCAVE,
    Reason.PAUSED,
    Reason.THIN,
    Reason.YOUNG,
    Reason.MAYBE_GARBAGE,
    Reason.MAYBE_REPLACING,
    Reason.MAYBE_WARMING,
    Reason.MAYBE_NAMES,
}


@dataclass(frozen=True)
class Shape:
    reason: Reason
    growth: float = 0.0
    """Bytes over the whole axis, at the rate found."""
    since: float = 0.0
    """Where it filled, or where the leak began."""
    height: float = 0.0
    until: float = 1.0
    """Survivors born later may be buffers in passing."""

    @property
    def verdict(self) -> Verdict:
        return "leak" if self.reason in _LEAKS else "undecided" if self.reason in _UNDECIDED else "bounded"


def _count(bins: Array) -> float:
    """How many equal, independent samples would be as telling."""
    return float(bins.sum() ** 2 / (bins**2).sum()) if bins.any() else 0.0


def _steadiness(*stretches: Array) -> float:
    """The same from the scatter between neighbouring bins, which a smooth curve has little of."""
    scatter = sum(float((np.diff(bins) ** 2).sum()) for bins in stretches) / 2
    return sum(float(bins.sum()) for bins in stretches) ** 2 / scatter if scatter else inf


def _surprise(count: float, observed: float, expected: float) -> float:
    """Minus the log of the chance of so low a share, by Chernoff's bound on the binomial."""
    if observed >= expected:
        return 0.0
    low = observed * log(observed / expected) if observed > 0 else 0.0
    return count * (low + (1 - observed) * log((1 - observed) / (1 - expected)))


class _Curve:
    def __init__(self, born: Array, died: Array, weight: Array, variance: Array) -> None:
        alive = died == inf
        self.weight, self.variance = weight, variance
        self.first = np.minimum(born * BINS, BINS - 1).astype(int)
        self.last = np.where(alive, BINS, np.minimum(np.where(alive, 0, died) * BINS, BINS - 1)).astype(int)
        self.survivors = np.bincount(self.first[alive], weight[alive], BINS)
        self.births = np.bincount(self.first, weight, BINS)
        self.deaths = np.bincount(self.last, weight, BINS + 1)[:BINS]
        self.level = np.cumsum(self.births - self.deaths)
        self.quarters = self.survivors.reshape(4, -1).sum(1)
        self.rise = float(self.level[-1] - self.level[BINS // 4 - 1])

    def _dead_noise(self, start: int) -> float:
        crossing = (self.first < start) & (self.last >= start) & (self.last < BINS)
        return float((self.weight[crossing] ** 2).sum())

    def full_since(self) -> float:
        return float(np.argmax(self.level >= 0.9 * np.median(self.level[-BINS // 8 :]))) / BINS

    def sawtooth(self) -> float:
        """The height of the deepest fall, if the level has halved within a sixteenth of the run."""
        before, after = self.level[: -BINS // 16], self.level[BINS // 16 :]
        fall = np.where(after < before / 2, before - after, 0).max()
        return float(fall) if fall > self.level.max() / 2 and (self.last < BINS).sum() >= 4 else 0.0

    def evicts(self) -> bool:
        for length in (BINS // 2, BINS // 4, BINS // 8, BINS // 16, BINS // 32):
            start = BINS - length
            dying = self.weight[(self.last >= start) & (self.last < BINS)]
            born, died = self.births[start:].sum(), self.deaths[start:].sum()
            expected = self.rise * length / (0.75 * BINS)
            noise = np.sqrt((dying**2).sum() + (self.weight[self.first >= start] ** 2).sum())
            replacing = _count(dying) >= 3 and died >= 0.6 * born
            if (
                replacing
                and born - died < max(0.3 * expected, 0.05 * born)
                and (length >= BINS // 4 or expected > 2 * noise)
            ):
                return True
        return False

    def plateau(self) -> int:
        """The longest final stretch that is too empty for chance, in bins."""
        for length in (BINS // 2, BINS // 4, BINS // 8, BINS // 16, BINS // 32):
            window = self.survivors[-min(4 * length, BINS) :]
            share, expected = window[-length:].sum() / (window.sum() or 1), length / len(window)
            # Warm-up alone makes the first quarter heavy, so the rest must be all but empty too.
            quiet = window[-length:].sum() <= 0.1 * self.survivors[-2 * length : -length].sum()
            if quiet and share < expected / 4 and _surprise(_count(window), share, expected) >= 6:
                return length
        return 0

    def concave(self) -> bool:
        first, second, third, fourth = self.quarters
        stretches = self.survivors.reshape(4, -1)
        count = _steadiness(stretches[1], stretches[3])
        if fourth < 0.75 * second and _surprise(count, fourth / (second + fourth), 0.5) >= 3:
            return True
        plainly_steady = _count(self.survivors[BINS // 4 :]) >= 3 * LEAST_SAMPLES and fourth >= 0.75 * second
        return bool(third + fourth < (first + second) / 2 and not plainly_steady)

    def steady_late(self) -> bool:
        """A leak on the same line as something that filled in the first half."""
        stretches = self.survivors.reshape(4, -1)
        return bool(self.quarters[3] >= 0.9 * self.quarters[2] and _steadiness(*stretches[2:]) >= 400)

    def proven(self) -> bool:
        spread = (self.survivors[BINS // 4 :] ** 2).sum()
        enough = self.rise**2 >= LEAST_SAMPLES * spread + _WITH_DEATHS * self._dead_noise(BINS // 4)
        return bool(enough and self.rise > 0 and self.quarters[1:].min() > 0.03 * self.quarters[1:].sum())

    def stairs(self) -> float:
        """Growth over the whole axis, if it comes in five or more like steps at a regular pace, as reloads do."""
        filled = np.flatnonzero(self.survivors)
        gaps = np.diff(filled)
        if len(gaps) < _LEAST_STAIRS - 1 or self.variance.sum() > (0.05 * self.weight.sum()) ** 2:
            return 0.0
        starts = filled[np.append(True, gaps > gaps.max() / 2)]
        steps, pace = np.add.reduceat(self.survivors, starts)[1:], np.diff(starts)[1:]
        if len(steps) < _LEAST_STAIRS - 1 or steps.min() < max(0.7 * steps.max(), 1 << 20):
            return 0.0
        regular = pace.max() <= 2.5 * pace.min() and BINS - filled[-1] <= 1.5 * pace.max()
        return float(steps.mean() / pace.mean() * BINS) if regular and self.rise > steps.sum() / 2 else 0.0

    def level_climbs(self) -> bool:
        """Blocks are replaced by ever larger ones, so few are old, and yet their sum keeps rising."""
        marks = self.level[BINS // 8 - 1 :: BINS // 8][1:]
        crossing = ((self.first < BINS // 4) & (self.last >= BINS // 4)) | (self.last == BINS)
        sure = self.rise**2 > 4 * _WITH_DEATHS * self.variance[crossing].sum()
        busy = _count(self.births[BINS // 4 :]) >= LEAST_SAMPLES and self.rise > marks[-1] / 2
        return bool(sure and busy and np.diff(marks).min() > 0.4 * self.rise / 6)


def _judge(curve: _Curve) -> Shape:
    if not curve.level.any():
        return Shape(Reason.EVICTS)
    if not curve.proven() and (growth := curve.stairs()):
        return Shape(Reason.STEADY, growth)
    if curve.deaths.any():
        if curve.level_climbs() and not curve.proven():
            return Shape(Reason.STEADY, curve.rise / 0.75)
        if height := curve.sawtooth():
            return Shape(Reason.SAWTOOTH, height=height)
        if curve.evicts():
            return Shape(Reason.EVICTS, since=curve.full_since())
    if not curve.quarters[2:].any():
        many = _count(curve.survivors) >= 3
        return Shape(Reason.FILLED if many else Reason.WARM_UP, since=curve.full_since())
    if length := curve.plateau():
        return Shape(Reason.FILLED if length >= BINS // 8 else Reason.PAUSED, since=curve.full_since())
    if not curve.proven():
        return Shape(Reason.THIN, max(curve.rise, 0) / 0.75)
    if curve.concave():
        if curve.steady_late():
            return Shape(Reason.STEADY, float(curve.quarters[2:].sum()) * 2)
        return Shape(Reason.CONCAVE, float(curve.quarters[3]) * 4)
    # The first quarter counts towards the rate unless it holds a warm-up.
    first, rest = curve.level[BINS // 4 - 1], curve.rise / 3
    usual = abs(first - rest) <= rest * (0.05 + 4 / np.sqrt(_steadiness(curve.survivors[BINS // 4 :]) / 3))
    return Shape(Reason.STEADY, float(curve.level[-1]) if usual and not curve.deaths.any() else curve.rise / 0.75)


def _judge_from_onset(born: Array, died: Array, weight: Array, variance: Array) -> Shape:
    shape = _judge(_Curve(born, died, weight, variance))
    later = born[born > _BRIEF]
    if shape.reason != Reason.THIN or len(later) < 2 * LEAST_SAMPLES or (died < inf).any():
        return shape
    onset = float(later.min())
    if 0.25 < onset <= _LATEST_ONSET:
        late = born >= onset
        again = _judge(_Curve((born[late] - onset) / (1 - onset), died[late], weight[late], variance[late]))
        if again.verdict == "leak":
            return replace(again, growth=again.growth / (1 - onset), since=onset)
    return shape


def judge(born: Array, died: Array, weight: Array, variance: Array) -> Shape:
    """`died` is infinite for a row that is alive at the end."""
    age = died - np.minimum(born, 1)
    brief = age < _BRIEF
    end = 1 - (min(max(1.2 * float(np.percentile(age[brief], 95)), _SLIVER), 0.06) if brief.any() else _SLIVER)
    lasting = ~brief & (born <= end)
    if not lasting.any() and not brief.any():
        return Shape(Reason.THIN)
    columns = born[lasting] / end, died[lasting] / end, weight[lasting], variance[lasting]
    shape = _judge_from_onset(*columns)
    if shape.verdict != "leak" and lasting.sum() > LEAST_SAMPLES:
        # A pool's growth step, or a lazily loaded model, would drown a small leak on the same line.
        small = columns[2] <= 10 * np.median(columns[2])
        if 0 < (~small).sum() <= _MOST_LUMPS:
            again = _judge_from_onset(*(column[small] for column in columns))
            shape = again if again.verdict == "leak" else shape
    whole = float(weight[(died == inf) & (born <= 1)].sum())
    if not (died < inf).any() and abs(shape.growth - float(columns[2].sum())) < 1e-6 * whole:
        return replace(shape, growth=whole)  # nothing here dies, so the sliver may count
    return replace(shape, growth=shape.growth / end, until=end if brief.any() else 1.0)


def distance_from_even(born: Array, weight: Array) -> float:
    """Kolmogorov's statistic: the largest gap between the survivors' running share and a straight line."""
    order = np.argsort(born)
    return float(np.abs(np.cumsum(weight[order]) / weight.sum() - np.minimum(born[order], 1)).max())
