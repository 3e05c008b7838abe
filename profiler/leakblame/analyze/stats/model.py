"""The one model of growth: from a line's tally to its verdict. docs/growth.md follows it stage by stage."""

import enum
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Literal

import numpy as np

from ...capture.format.image import Array
from . import survival
from .intervals import Estimate, bounds
from .series import Series, scatter, segments
from .tally import EPOCHS, Tally
from .trend import LEAST_INCREMENTS, LONGEST_WAIT, SETTLED, Trend, current_trend, split

SMALLEST_LEAK = 8 << 10
"""The fewest bytes that are called a leak. Every healthy interpreter keeps about this much somewhere."""
_FLOOR_SAMPLES = 2
"""A leak's low end must be over this many samples' worth too."""
_CEILING_SAMPLES = 7.5
"""A bounded line's high end must be under this many samples' worth. Two samples found give 7.2."""
_LEAST_WINDOW = EPOCHS // 4
"""Blocks must have been born over this many epochs and outlived the horizon, for the curve to have levelled off."""
_SURE = 3
"""The standard errors by which a rise must exceed zero to be believed."""
_UNUSUAL_LEVEL = 2
"""A level is unusual at this many times the most that the line's mortal blocks were seen to hold."""
_NOTABLE = 1.5
"""A change of rate by less than this factor is no onset."""
_JITTER = 1.1
"""A change of rate by less than this factor is no change at all.
Requests are counted at ticks, so an uneven pace moves blocks between epochs."""
_EPOCHS_TO_SPARE_ONE = 16
"""A rate that is measured over more epochs than this can leave out the first, in which the leak was only starting."""
_SAMPLES_FOR_A_PATTERN = 4
"""Fewer samples show neither a usual size of block nor a flush: one or two blocks would decide."""
_SAMPLES_FOR_A_RISE = 8
"""A last segment at twice the earlier rate is called recent growth from this many samples. Fewer come by chance."""
_INCREMENTS_OF_A_SPELL = 4
"""A stretch with this many increments was a spell of growth. One with fewer may be a few lazy loads."""
_NEGLIGIBLE_FREES = 0.01
"""Freed bytes under this share of a leak, such as a list's outgrown tables, cast no doubt on its newest blocks."""
_FULL = 0.9
_POOL_INCREMENTS, _POOL_SHARE = 3, 0.2
"""The most increments, and the largest share of its bytes, that a pool gains in the later half.
It increments at each new peak of demand, which comes ever more seldom."""
_LARGER_BLOCKS = 1.8
"""The factor by which blocks must grow from the second quarter of the run to the last, to count as ever larger.
Growth in proportion to the run gives 2.3."""


class Reason(enum.Enum):
    STEADY = "steady"
    BURSTS = "bursts"
    AMORTIZED = "amortized"
    START_UP = "start-up"
    WARM_UP = "warm-up"
    FILLED = "filled"
    LIMITED = "limited"
    EVICTS = "evicts"
    SAWTOOTH = "sawtooth"
    GARBAGE = "garbage"
    RELEASED = "released"
    UNTOUCHED = "untouched"
    CONCAVE = "concave"
    PAUSED = "paused"
    THIN = "thin"
    YOUNG = "young"
    RECENT = "recent"
    LONG_LIVED = "long-lived"
    MAYBE_GARBAGE = "maybe-garbage"
    MAYBE_REPLACING = "maybe-replacing"
    MAYBE_WARMING = "maybe-warming"
    MAYBE_NAMES = "maybe-names"

    @property
    def verdict(self) -> Literal["leak", "bounded", "undecided"]:
        return "leak" if self in _LEAKS else "bounded" if self in _BOUNDED else "undecided"


_LEAKS = {Reason.STEADY, Reason.BURSTS, Reason.AMORTIZED}
_BOUNDED = {
    Reason.START_UP,
    Reason.WARM_UP,
    Reason.FILLED,
    Reason.LIMITED,
    Reason.EVICTS,
    Reason.SAWTOOTH,
    Reason.GARBAGE,
    Reason.RELEASED,
    Reason.UNTOUCHED,
}


@dataclass(frozen=True)
class Reading:
    reason: Reason
    epochs: Array = field(default_factory=lambda: np.zeros(0, int))
    """The epochs that the line's current rate is measured over."""
    since: int = 0
    """The epoch in which the leak began, or the cache was full."""
    first: int = 0
    """Live blocks from before this epoch are no part of the leak."""
    young: int = EPOCHS
    """Live blocks from this epoch on may yet be freed."""
    bursts: tuple[tuple[int, int], ...] = ()
    height: float = 0.0
    """The most bytes that a sawtooth held."""
    unseen: float = 0.0
    """The high end: the most that a leak could have left here, if none was found."""
    lately: float = 0.0
    """What a bounded line did gain of late. Many such lines may add up to a leak."""
    growth: Estimate | None = None
    """Bytes in a whole run, where blocks are replaced by larger ones and no class can be charged."""


@dataclass(frozen=True)
class Sensitivity:
    interval: float
    """Bytes between samples; 0 if every block is recorded."""
    z: float
    """Standard errors that a leak's low end lies below its estimate."""


def _series(tally: Tally, window: int, classes: Array) -> Series:
    """Births of the blocks that are still alive. Each class of request counts for as much as it leaves."""
    alive, exposure = tally.alive[classes], tally.exposure[classes]
    rates = alive.bytes[:, :window].sum(1) / np.maximum(exposure[:, :window].sum(1), 1e-9)
    mixed = rates @ exposure if rates.any() else exposure.sum(0)
    # Counts are known only at ticks, so a block may fall into an epoch that seems to have no such request.
    shares = 0.999 * mixed / max(mixed.sum(), 1e-300) + 0.001 / EPOCHS
    return Series(alive.over_classes(), shares, np.arange(EPOCHS))


def _has_stopped(tally: Tally, everything: Series, trend: Trend, window: int) -> bool:
    """Whether the line no longer even allocates at the trend's rate, as when a full cache's traffic ends."""
    young = everything[window:]
    born, expected = young.bytes + tally.freed.bytes[window:].sum(), trend.stretch.rate * young.share
    is_telling = EPOCHS - window > 2 * survival.SLIVER and not trend.bursts
    return is_telling and bool(expected / 2 - born > np.sqrt(expected * trend.stretch.sums.usual_weight()))


def _awaits_a_flush(tally: Tally, everything: Series, trend: Trend) -> bool:
    """Whether the trend's blocks may merely be due for a flush.
    Like blocks were all freed before, none of these has been passed over, and they are not yet unusually many."""
    start = int(trend.stretch.epochs[0])
    before = everything[:start]
    if not before.share or tally.freed.bytes[start + survival.SLIVER :].sum() > trend.stretch.bytes / 4:
        return False
    is_the_same_stream = tally.freed.bytes[:start].sum() / before.share > trend.stretch.rate / 2
    return bool(is_the_same_stream and everything[start:].bytes < _UNUSUAL_LEVEL * tally.mortal_level().max())


def _leak(tally: Tally, everything: Series, window: int, starts: list[int], test: Sensitivity) -> Reading | None:
    trend = current_trend(everything[:window], starts) if window >= _LEAST_WINDOW else None
    if not trend:
        return None
    stretch = trend.stretch
    low = bounds(stretch.bytes, float(stretch.sums.variance.sum()), 0, test.z)[0]
    if low < max(SMALLEST_LEAK, _FLOOR_SAMPLES * float(stretch.sums.variance.sum()) / stretch.bytes):
        return None
    if _has_stopped(tally, everything, trend, window) or _awaits_a_flush(tally, everything, trend):
        return Reading(Reason.PAUSED, stretch.epochs, young=window)
    since, first = int(stretch.epochs[0]), _first_epoch(everything[:window], starts, trend)
    epochs = stretch.epochs
    if not trend.bursts:
        change = everything[first:since].rate / stretch.rate
        if 1 / _JITTER < change < _JITTER:
            epochs = np.append(np.arange(first, since), epochs)
        if epochs[0] and len(epochs) > _EPOCHS_TO_SPARE_ONE:
            epochs = epochs[1:]  # the change came at some time within its epoch
        if 1 / _NOTABLE < change < _NOTABLE:
            since = first
    has_deaths = tally.freed.bytes.sum() > _NEGLIGIBLE_FREES * stretch.bytes
    young = window if has_deaths or window < EPOCHS - survival.SLIVER else EPOCHS
    if young == EPOCHS and epochs[-1] == window - 1:
        epochs = np.append(epochs, np.arange(window, EPOCHS))  # nothing here dies, so the newest blocks count too
    reason = Reason.BURSTS if trend.bursts else Reason.STEADY
    return Reading(reason, epochs, since, first, young, trend.bursts)


def _first_epoch(old: Series, starts: list[int], trend: Trend) -> int:
    """The epoch at which the leak began. Earlier growth at a like or lower rate is the same leak. A long pause, or much
    faster growth, ends that. A stall, and the catching up after it, do not."""
    first = int(trend.stretch.epochs[0])
    for part in reversed([part for part in split(old, starts) if part.epochs[0] < first]):
        between = old[part.epochs[0] : first]
        if part.rate and between.rate <= _UNUSUAL_LEVEL * trend.stretch.rate:
            first = int(part.epochs[0])
        elif between.share >= SETTLED:
            break
    return first


def _ever_larger_blocks(tally: Tally) -> Estimate | None:
    """The growth over a whole run if blocks are replaced by larger ones, or else None.
    No block is then old, and yet their sum rises through every eighth of the run."""
    births = tally.freed + tally.alive.over_classes()
    # Means, as single moments can fall ever higher on the teeth of a regular flush.
    marks = tally.level().reshape(8, -1).mean(1)[1:]
    second, last = births[EPOCHS // 4 : EPOCHS // 2], births[-EPOCHS // 4 :]
    if min(second.samples(), last.samples()) < _SAMPLES_FOR_A_PATTERN:
        return None
    rise, variance = marks[-1] - marks[0], float(tally.alive.variance.sum())
    is_steady = np.diff(marks).min() > rise / len(marks) / 3 and rise > max(marks[-1] / 2, SMALLEST_LEAK)
    if last.usual_size() >= _LARGER_BLOCKS * second.usual_size() and is_steady and rise**2 > _SURE**2 * variance:
        return Estimate(rise, variance).times(4 / 3)
    return None


def _high_end(stretch: Series, test: Sensitivity) -> float:
    return bounds(stretch.bytes, float(stretch.sums.variance.sum()), test.interval)[1]


def _is_negligible(stretch: Series, test: Sensitivity) -> bool:
    return _high_end(stretch, test) < max(SMALLEST_LEAK, _CEILING_SAMPLES * test.interval)


def _excess_of_the_young(tally: Tally, everything: Series, window: int, usual: float) -> Estimate:
    """What blocks that are too young to judge hold, over `usual` times what those before them were seen to."""
    young = everything[window:]
    if not tally.freed.bytes.any():
        return Estimate(young.bytes, float(young.sums.variance.sum()))
    peak, weight = float(tally.mortal_level().max()), float(tally.freed.variance.sum() / tally.freed.bytes.sum())
    return Estimate(young.bytes - usual * peak, float(young.sums.variance.sum()) + usual**2 * peak * weight)


def _kind_of_bounded(tally: Tally, old: Series) -> Reading:
    level, mortal = tally.level(), tally.mortal_level()
    before, after = level[: -EPOCHS // 16], level[EPOCHS // 16 :]
    fall = np.where(after < before / 2, before - after, 0).max()
    if fall > level.max() / 2 and tally.freed.samples() >= _SAMPLES_FOR_A_PATTERN:
        return Reading(Reason.SAWTOOTH, height=float(level.max()))
    full = int(np.argmax(level >= _FULL * np.median(level[-EPOCHS // 8 :])))
    if mortal.max() > old.bytes or not old.bytes:
        return Reading(Reason.EVICTS, since=full)
    return Reading(Reason.FILLED if old.increments >= 3 else Reason.WARM_UP, since=full)


def _why_undecided(old: Series, parts: list[Series], test: Sensitivity) -> Reason:
    if parts[-1].rate > 2 * old.rate and parts[-1].sums.samples() >= _SAMPLES_FOR_A_RISE:
        return Reason.RECENT
    if old.increments < LEAST_INCREMENTS:
        return Reason.THIN
    if _is_negligible(parts[-1], test):
        return Reason.PAUSED
    early, late = old.halves()
    return Reason.CONCAVE if late.rate < early.rate else Reason.RECENT if len(parts) > 1 else Reason.THIN


def _no_leak(tally: Tally, everything: Series, window: int, starts: list[int], test: Sensitivity) -> Reading:
    old = everything[:window]
    if old.share < SETTLED or len(old) < 2:
        return Reading(Reason.LONG_LIVED, young=window)
    parts = split(old, starts)
    # Warm-up and filling are over by the middle, or else when the last segment starts.
    late = old.halves()[1]
    quiet = [late] if _is_negligible(late, test) or _is_a_high_water_mark(old, late) else []
    if _has_filled(old, late, parts[-1]) and _is_negligible(parts[-1], test):
        quiet.append(parts[-1])
    if bursts := _bursts(parts):
        return Reading(Reason.PAUSED, old.epochs[bursts[0][0] :], young=window, bursts=bursts)
    if not quiet:
        return Reading(_why_undecided(old, parts, test), late.epochs, young=window)
    surplus = _excess_of_the_young(tally, everything, window, _UNUSUAL_LEVEL)
    if surplus.value > max(_SURE * np.sqrt(surplus.variance), SMALLEST_LEAK, old.bytes / 4):
        return Reading(Reason.RECENT, everything.epochs[window:], young=window)
    stretch, excess = max(quiet, key=len), _excess_of_the_young(tally, everything, window, 1)
    unseen = _high_end(stretch, test) / stretch.share + max(excess.value, 0)
    return replace(_kind_of_bounded(tally, old), young=window, unseen=unseen, lately=stretch.bytes)


def _bursts(parts: list[Series]) -> tuple[tuple[int, int], ...]:
    """The first and last epoch of each burst, if growth started again after a pause and the lull since is not much
    longer than that. No cache does so."""
    lengthy = [at for at, part in enumerate(parts) if part.increments >= _INCREMENTS_OF_A_SPELL]
    fastest = max((parts[at].rate for at in lengthy), default=0)
    growing = [at for at in lengthy if parts[at].rate > fastest / 4]
    pause = max((sum(part.share for part in parts[one + 1 : other]) for one, other in pairwise(growing)), default=0)
    if pause < SETTLED or sum(part.share for part in parts[growing[-1] + 1 :]) > LONGEST_WAIT * pause:
        return ()
    return tuple((int(parts[at].epochs[0]), int(parts[at].epochs[-1])) for at in growing)


def _is_a_high_water_mark(old: Series, late: Series) -> bool:
    return late.increments <= _POOL_INCREMENTS and late.bytes < _POOL_SHARE * old.bytes


def _has_filled(old: Series, late: Series, last: Series) -> bool:
    """Whether the line has filled: it grew from early on, in many increments, and then came a long last segment."""
    is_continuous = late.increments >= _INCREMENTS_OF_A_SPELL or last.share >= late.share
    return last.share >= SETTLED and is_continuous and late.bytes <= old.bytes / 2


def _read_at(tally: Tally, horizon: int, classes: Array, test: Sensitivity) -> Reading:
    window = EPOCHS - horizon
    everything = _series(tally, window, classes)
    starts = segments(everything[:window])
    return _leak(tally, everything, window, starts, test) or _no_leak(tally, everything, window, starts, test)


def _read(tally: Tally, horizon: int, classes: Array, test: Sensitivity) -> Reading:
    """Reads the tally at `horizon`, and checks a leak that began late against the survival curve of its own blocks.
    Beside a large cache that never lets go, the deaths of a small one hardly move the whole curve."""
    reading = _read_at(tally, horizon, classes, test)
    if reading.reason.verdict != "leak" or not reading.since:
        return reading
    own_horizon, leaked = survival.horizon(tally, reading.since), tally.alive.bytes[:, reading.epochs].sum()
    if own_horizon > horizon and survival.deaths_by_age(tally)[horizon:].sum() > leaked / 8:
        return _read_at(tally, own_horizon, classes, test)
    return reading


def read(tally: Tally, test: Sensitivity, least_horizon: int = 0) -> Reading:
    """Judges one line's tally: a leak, bounded or undecided, and why.
    `least_horizon` is the whole line's, where the tally has only part of it."""
    horizon, everyone = max(survival.horizon(tally), least_horizon), np.ones(len(tally.exposure), bool)
    reading = _read(tally, horizon, everyone, test)
    if reading.reason.verdict == "leak":
        return reading
    if growth := _ever_larger_blocks(tally):
        return Reading(Reason.AMORTIZED, np.arange(EPOCHS), growth=growth)
    if reading.reason.verdict == "bounded":
        return reading
    # Lifetimes do not matter if the line would be bounded even though none of its live blocks ever died.
    if reading.reason == Reason.LONG_LIVED:
        at_worst = _read_at(tally, survival.SLIVER, everyone, test)
        if at_worst.reason.verdict == "bounded":
            return at_worst
    # Classes that only filled a cache say nothing of how the rest are getting on.
    lately = tally.alive.bytes[:, EPOCHS // 2 : EPOCHS - horizon].sum(1) > 0
    if lately.any() and tally.alive.bytes[~lately].any():
        without = _read(tally, horizon, lately, test)
        if without.reason.verdict == "leak":
            return without
    # Few blocks may turn over, as with double buffers. Their few deaths are then all the evidence there is.
    if (longest := survival.longest_lifetime(tally)) > horizon:
        believing = _read(tally, longest, everyone, test)
        if believing.reason.verdict == "bounded":
            return believing
    return reading


def bytes_left_by(tally: Tally, reading: Reading, classes: Array) -> Estimate:
    """Bytes that these classes leave over the reading's epochs.

    Where those are only part of the run, the variance allows for blocks that come in clumps, as for sampling.
    """
    sums = tally.alive[classes].over_classes()[reading.epochs]
    total = float(sums.bytes.sum())
    if len(reading.epochs) == EPOCHS:
        return Estimate(total, float(sums.variance.sum()))
    exposure = _series(tally, EPOCHS, classes).exposure[reading.epochs]
    return Estimate(total, max(float(sums.variance.sum()), total * scatter(sums.bytes, exposure)))
