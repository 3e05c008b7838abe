"""The model of growth, which turns a line's tally into a verdict. docs/methods/growth-model.md describes it.

In this file, `horizon` is the age in epochs beyond which a live block counts as never freed, and `window` is the number
of epochs whose blocks have reached that age. Blocks born inside the window are old, and later ones are young.
"""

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
"""A leak's lower bound must also be over the weight of this many samples, which any healthy line may have."""
_CEILING_SAMPLES = 7.5
"""Growth is negligible if its upper bound is under this many sampling intervals. Two samples give an upper bound of
7.2, so they pass and three do not."""
_LEAST_WINDOW = EPOCHS // 4
"""The fewest epochs of old blocks that can show a leak. With fewer, the survival curve may not have levelled off."""
_SURE = 3
"""The standard errors by which a rise must exceed zero to be believed."""
_UNUSUAL_LEVEL = 2
"""Live bytes are suspect once they are this many times the most that the line's freed blocks ever held at once. Earlier
growth at over this many times a leak's rate is likewise taken to have another cause."""
_NOTABLE = 1.5
"""If the rate changed by less than this factor, the time of the change is not reported as the start of the leak."""
_JITTER = 1.1
"""If the rate changed by less than this factor, it is measured over both sides of the change. Requests are counted only
at intervals, so an uneven pace moves some blocks between epochs."""
_EPOCHS_TO_SPARE_ONE = 16
"""A rate that is measured over more epochs than this can leave out the first, in which the leak was only starting."""
_SAMPLES_FOR_A_PATTERN = 4
"""Fewer samples show neither a usual size of block nor a flush: one or two blocks would decide."""
_SAMPLES_FOR_A_RISE = 8
"""A faster last segment is called recent growth only if it has this many samples. Fewer can come by chance."""
_INCREMENTS_OF_SUSTAINED_GROWTH = 4
"""A segment with this many increments shows sustained growth. One with fewer may be a few lazy loads."""
_NEGLIGIBLE_FREES = 0.01
"""Freed bytes under this share of a leak, such as a list's outgrown tables, cast no doubt on its newest blocks."""
_FULL = 0.9
"""A cache is reported as full from when it first reached this share of its final level."""
_POOL_INCREMENTS = 3
"""The most increments that a pool is taken to gain in the later half of the run. A pool expands at each new peak of
demand, and new peaks become ever rarer."""
_POOL_SHARE = 0.2
"""The largest share of its bytes that a pool is taken to gain in the later half of the run."""
_RISE_PARTS = 8
"""For ever larger blocks to be a leak, the level must rise from each of this many parts of the run to the next.
The first part is left out as warm-up."""
_LEVEL_QUANTILE = 0.75
"""A part's level is this quantile of its epochs' levels. A mean would be pulled down by a teardown, and by dips: a
block counts from the end of its request, and the one that it replaces is freed before that. A single moment or the
highest could catch a block with its copy, or land ever higher on the teeth of a regular flush."""
_LEAST_RISE_SHARE = 0.5
"""That rise must be over this share of the final level, so that a large, nearly constant level does not count."""
_STOPPED_SHARE = 0.5
"""A line has stopped if, since the window ended, it clearly allocated under this share of what its trend predicts."""
_RESUMED_SHARE = 0.25
"""Growth has gone on after a stall if it is back at this share of its rate. A machine that stalled is often still
slow."""
_FREED_SINCE_FLUSH = 0.25
"""If the line freed over this share of a trend's bytes during the trend, its live blocks were passed over by those
frees, and are not just waiting for a flush."""
_FLUSHED_RATE = 0.5
"""Earlier flushes explain a trend only if they freed blocks at over this share of the trend's rate."""
_SAWTOOTH_FALL = 0.5
"""A bounded line is a sawtooth if its level once fell quickly by over this share of its peak."""
_INCREMENTS_TO_FILL = 3
"""A bounded line that grew in this many increments is a cache that filled. With fewer, it is warm-up."""
_RECENT_RISE = 2
"""A last segment at over this many times the mean rate may be a leak that has only just begun."""
_YOUNG_SURPLUS = 0.25
"""Unusually many young bytes prevent `bounded` only if their excess is over this share of the old bytes."""
_BURST_RATE = 0.25
"""A segment is a burst if its rate is over this share of the fastest segment's. Slower ones count as pauses."""
_LATE_SHARE_WHEN_FILLED = 0.5
"""A cache that filled gained at most this share of its bytes in the later half. More would mean that it sped up."""
_LATE_DEATHS = 1 / 8
"""A leak that began late is judged again with a longer horizon if frees beyond the first horizon come to over this
share of its bytes. Its live blocks may then be due to be freed as well."""
_LARGER_BLOCKS = 1.8
"""The factor by which blocks must grow from the second quarter of the run to the last, to count as ever larger.
Growth in proportion to the run gives 2.3."""
_SLOWEST_RISE = 3
"""Ever larger blocks may rise up to about this many times more slowly in one part of the run than on average. A part
with less is a plateau."""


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
    CONNECTIONS = "open-connections"
    STILL_CONNECTED = "still-connected"
    CONCAVE = "concave"
    PAUSED = "paused"
    IDLE = "idle"
    THIN = "thin"
    YOUNG = "young"
    RECENT = "recent"
    LONG_LIVED = "long-lived"
    MAYBE_GARBAGE = "maybe-garbage"
    MAYBE_REPLACING = "maybe-replacing"
    MAYBE_WARMING = "maybe-warming"
    MAYBE_NAMES = "maybe-names"
    MAYBE_LIMITED = "maybe-limited"

    @property
    def word(self) -> str:
        """The reason as a finding gives it. Memory of open connections has one word, whether or not any has closed."""
        return Reason.CONNECTIONS.value if self == Reason.STILL_CONNECTED else self.value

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
    Reason.CONNECTIONS,
}


@dataclass(frozen=True)
class Reading:
    """What the model concluded from one tally."""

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
    """The most bytes that a sawtooth held, or what ever larger blocks held at the end."""
    unseen: float = 0.0
    """For a bounded line, the most bytes that a leak could have left here without being noticed."""
    lately: float = 0.0
    """The bytes that a bounded line gained after it levelled off. Many such lines may add up to a leak."""
    growth: Estimate | None = None
    """The growth in bytes over a whole run. It is set only where blocks are replaced by larger ones, as that growth
    cannot be split by class of request."""


@dataclass(frozen=True)
class Sensitivity:
    interval: float
    """Bytes between samples; 0 if every block is recorded."""
    z: float
    """How many standard errors a leak's lower bound lies below its estimate."""


def _series(tally: Tally, window: int, classes: Array) -> Series:
    """The live bytes of these classes, by epoch of birth. Each class's requests count towards the exposure in
    proportion to the bytes that it leaves per request, so a change in the mix of requests is not taken for a change in
    the rate."""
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
    return is_telling and bool(_STOPPED_SHARE * expected - born > np.sqrt(expected * trend.stretch.sums.usual_weight()))


def _awaits_a_flush(tally: Tally, everything: Series, trend: Trend) -> bool:
    """Whether the trend's blocks may only be waiting for the next flush. That is so if the line's earlier blocks came
    at a similar rate and were freed, little has been freed since, and the live bytes are not yet unusually many."""
    start = int(trend.stretch.epochs[0])
    before = everything[:start]
    freed_since = tally.freed.bytes[start + survival.SLIVER :].sum()
    if not before.share or freed_since > _FREED_SINCE_FLUSH * trend.stretch.bytes:
        return False
    is_the_same_stream = tally.freed.bytes[:start].sum() / before.share > _FLUSHED_RATE * trend.stretch.rate
    return bool(is_the_same_stream and everything[start:].bytes < _UNUSUAL_LEVEL * tally.mortal_level().max())


def _before_a_stall(tally: Tally, everything: Series, window: int, starts: list[int]) -> Trend | None:
    """The trend up to a brief lull at the end of the window, if the young blocks show that growth went on after it."""
    young = everything[window:]
    if young.sums.samples() < _SAMPLES_FOR_A_PATTERN:
        return None
    kept = _excess_of_the_young(tally, everything, window, 1)
    late = [at for at in range(len(starts) - 1, 0, -1) if everything[starts[at] : window].share < SETTLED]
    for trend in filter(None, (current_trend(everything[: starts[at]], starts[:at]) for at in late)):
        if kept.value - np.sqrt(kept.variance) > _RESUMED_SHARE * trend.stretch.rate * young.share:
            return trend
    return None


def _leak(tally: Tally, everything: Series, window: int, starts: list[int], test: Sensitivity) -> Reading | None:
    """The reading if the line has a current trend that is large enough to be a leak, or else None. The reading is
    PAUSED if the line has since stopped allocating, or may be waiting for a flush."""
    if window < _LEAST_WINDOW:
        return None
    trend = current_trend(everything[:window], starts) or _before_a_stall(tally, everything, window, starts)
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
    """The epoch at which the leak began. Earlier growth at a similar or lower rate counts as the same leak, back to a
    long pause or to much faster growth. A brief stall, and the catching up after it, do not end the search."""
    first = int(trend.stretch.epochs[0])
    for part in reversed([part for part in split(old, starts) if part.epochs[0] < first]):
        between = old[part.epochs[0] : first]
        if part.rate and between.rate <= _UNUSUAL_LEVEL * trend.stretch.rate:
            first = int(part.epochs[0])
        elif between.share >= SETTLED:
            break
    return first


def _ever_larger_blocks(tally: Tally) -> Reading | None:
    """A leak if blocks keep being replaced by larger ones, or else None. No block gets old in such a leak, so it is
    recognised by the total, which rises through every part of the run."""
    births = tally.freed + tally.alive.over_classes()
    second, last = births[EPOCHS // 4 : EPOCHS // 2], births[-EPOCHS // 4 :]
    if min(second.samples(), last.samples()) < _SAMPLES_FOR_A_PATTERN:
        return None
    marks = np.quantile(tally.level().reshape(_RISE_PARTS, -1), _LEVEL_QUANTILE, axis=1)[1:]
    rise, variance = marks[-1] - marks[0], float(tally.alive.variance.sum())
    least_rise = max(_LEAST_RISE_SHARE * marks[-1], SMALLEST_LEAK)
    is_steady = np.diff(marks).min() > rise / len(marks) / _SLOWEST_RISE and rise > least_rise
    if last.usual_size() >= _LARGER_BLOCKS * second.usual_size() and is_steady and rise**2 > _SURE**2 * variance:
        # The marks span three quarters of the run, so scale their rise to the whole of it.
        growth = Estimate(rise, variance).times(4 / 3)
        height = marks[-1] + growth.value * (1 - _LEVEL_QUANTILE) / _RISE_PARTS  # with the rise since the last mark
        return Reading(Reason.AMORTIZED, np.arange(EPOCHS), height=float(height), growth=growth)
    return None


def _high_end(stretch: Series, test: Sensitivity) -> float:
    return bounds(stretch.bytes, float(stretch.sums.variance.sum()), test.interval)[1]


def _is_negligible(stretch: Series, test: Sensitivity) -> bool:
    return _high_end(stretch, test) < max(SMALLEST_LEAK, _CEILING_SAMPLES * test.interval)


def _excess_of_the_young(tally: Tally, everything: Series, window: int, usual: float) -> Estimate:
    """The bytes in blocks too young to judge, minus `usual` times the most that freed blocks ever held at once."""
    young = everything[window:]
    if not tally.freed.bytes.any():
        return Estimate(young.bytes, float(young.sums.variance.sum()))
    peak, weight = float(tally.mortal_level().max()), float(tally.freed.variance.sum() / tally.freed.bytes.sum())
    return Estimate(young.bytes - usual * peak, float(young.sums.variance.sum()) + usual**2 * peak * weight)


def _kind_of_bounded(tally: Tally, old: Series) -> Reading:
    level, mortal = tally.level(), tally.mortal_level()
    before, after = level[: -EPOCHS // 16], level[EPOCHS // 16 :]
    fall = np.where(after < before / 2, before - after, 0).max()
    if fall > _SAWTOOTH_FALL * level.max() and tally.freed.samples() >= _SAMPLES_FOR_A_PATTERN:
        return Reading(Reason.SAWTOOTH, height=float(level.max()))
    full = int(np.argmax(level >= _FULL * np.median(level[-EPOCHS // 8 :])))
    if mortal.max() > old.bytes or not old.bytes:
        return Reading(Reason.EVICTS, since=full)
    return Reading(Reason.FILLED if old.increments >= _INCREMENTS_TO_FILL else Reason.WARM_UP, since=full)


def _why_undecided(old: Series, parts: list[Series], test: Sensitivity) -> Reason:
    if parts[-1].rate > _RECENT_RISE * old.rate and parts[-1].sums.samples() >= _SAMPLES_FOR_A_RISE:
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
    if surplus.value > max(_SURE * np.sqrt(surplus.variance), SMALLEST_LEAK, _YOUNG_SURPLUS * old.bytes):
        return Reading(Reason.RECENT, everything.epochs[window:], young=window)
    stretch, excess = max(quiet, key=len), _excess_of_the_young(tally, everything, window, 1)
    unseen = _high_end(stretch, test) / stretch.share + max(excess.value, 0)
    return replace(_kind_of_bounded(tally, old), young=window, unseen=unseen, lately=stretch.bytes)


def _bursts(parts: list[Series]) -> tuple[tuple[int, int], ...]:
    """The first and last epoch of each burst, or nothing if the growth is not in bursts. It is if it started again
    after a pause, which a cache that filled would not do, and the lull since is not much longer than that pause."""
    lengthy = [at for at, part in enumerate(parts) if part.increments >= _INCREMENTS_OF_SUSTAINED_GROWTH]
    fastest = max((parts[at].rate for at in lengthy), default=0)
    growing = [at for at in lengthy if parts[at].rate > _BURST_RATE * fastest]
    pause = max((sum(part.share for part in parts[one + 1 : other]) for one, other in pairwise(growing)), default=0)
    if pause < SETTLED or sum(part.share for part in parts[growing[-1] + 1 :]) > LONGEST_WAIT * pause:
        return ()
    return tuple((int(parts[at].epochs[0]), int(parts[at].epochs[-1])) for at in growing)


def _is_a_high_water_mark(old: Series, late: Series) -> bool:
    """Whether the late growth is only a pool's last few expansions."""
    return late.increments <= _POOL_INCREMENTS and late.bytes < _POOL_SHARE * old.bytes


def _has_filled(old: Series, late: Series, last: Series) -> bool:
    """Whether the line has filled: it grew from early on, in many increments, and then came a long last segment."""
    is_continuous = late.increments >= _INCREMENTS_OF_SUSTAINED_GROWTH or last.share >= late.share
    return last.share >= SETTLED and is_continuous and late.bytes <= _LATE_SHARE_WHEN_FILLED * old.bytes


def _read_at(tally: Tally, horizon: int, classes: Array, test: Sensitivity) -> Reading:
    window = EPOCHS - horizon
    everything = _series(tally, window, classes)
    starts = segments(everything[:window])
    return _leak(tally, everything, window, starts, test) or _no_leak(tally, everything, window, starts, test)


def _read(tally: Tally, horizon: int, classes: Array, test: Sensitivity) -> Reading:
    """Reads the tally at `horizon`, and checks a leak that began late against the survival curve of its own blocks.

    The check is needed where a small cache shares a line with a large one that frees nothing. The small cache's frees
    then hardly move the whole line's curve, and the horizon comes out too short.
    """
    reading = _read_at(tally, horizon, classes, test)
    if reading.reason.verdict != "leak" or not reading.since:
        return reading
    own_horizon, leaked = survival.horizon(tally, reading.since), tally.alive.bytes[:, reading.epochs].sum()
    if own_horizon > horizon and survival.deaths_by_age(tally)[horizon:].sum() > _LATE_DEATHS * leaked:
        return _read_at(tally, own_horizon, classes, test)
    return reading


def read(tally: Tally, test: Sensitivity, least_horizon: int = 0) -> Reading:
    """Judges one line's tally: a leak, bounded or undecided, and why. If the tally has only part of a line, pass the
    whole line's horizon as `least_horizon`."""
    horizon, everyone = max(survival.horizon(tally), least_horizon), np.ones(len(tally.exposure), bool)
    reading = _read(tally, horizon, everyone, test)
    if reading.reason.verdict == "leak":
        return reading
    if larger := _ever_larger_blocks(tally):
        return larger
    if reading.reason.verdict == "bounded":
        return reading
    # Lifetimes do not matter if the line would be bounded even though none of its live blocks ever died.
    if reading.reason == Reason.LONG_LIVED:
        at_worst = _read_at(tally, survival.SLIVER, everyone, test)
        if at_worst.reason.verdict == "bounded":
            return at_worst
    # Try without the classes that stopped growing in the first half. Their filling can hide a leak in the others.
    lately = tally.alive.bytes[:, EPOCHS // 2 : EPOCHS - horizon].sum(1) > 0
    if lately.any() and tally.alive.bytes[~lately].any():
        without = _read(tally, horizon, lately, test)
        if without.reason.verdict == "leak":
            return without
    # A line may replace only a few blocks, as with double buffers. That is too few frees to move the survival curve, so
    # try with the longest lifetime that was seen.
    if (longest := survival.longest_lifetime(tally)) > horizon:
        believing = _read(tally, longest, everyone, test)
        if believing.reason.verdict == "bounded":
            return believing
    return reading


def bytes_left_by(tally: Tally, reading: Reading, classes: Array) -> Estimate:
    """The bytes that these classes leave over the reading's epochs.

    If those epochs are only part of the run, the variance covers the clumping of blocks in time as well as sampling.
    """
    sums = tally.alive[classes].over_classes()[reading.epochs]
    total = float(sums.bytes.sum())
    if len(reading.epochs) == EPOCHS:
        return Estimate(total, float(sums.variance.sum()))
    exposure = _series(tally, EPOCHS, classes).exposure[reading.epochs]
    return Estimate(total, max(float(sums.variance.sum()), total * scatter(sums.bytes, exposure)))
