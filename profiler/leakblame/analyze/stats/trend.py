"""Stage 2, is it still going on? Finds the stretch in which lasting blocks have come at their current rate."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby

import numpy as np

from ...capture.format.image import Array
from .intervals import surprise
from .series import Series, scatter, segments, unit

LEAST_INCREMENTS = 8
"""The fewest increments that a trend needs. Fewer are what lazy loading and a pool's growth give."""
_LEAST_LATE_INCREMENTS = 2.9
"""The fewest increments in the later half of a stretch: three, which need not be quite equal."""
SETTLED = 1 / 8
"""The share of the run for which a rate must have held, once it has fallen, to be believed."""
_LOW = 0.75
"""A rate under this share of another has fallen. Smaller changes are what the mix of requests does."""
_FADING_SURPRISE = 4.0
"""The surprise at which a stretch is fading, as minus the log of a chance.
A steady leak passes it about once in a thousand."""
_FEW_SAMPLES = 24
"""With fewer samples, no test has the power to show a fall, so a fall by half is believed as it stands."""
_DECAYS, _POWERS = np.geomspace(1, 60, 32)[:, None], np.geomspace(0.4, 6, 32)[:, None]
"""Exponential rates in a run, and exponents: the shapes that a filling cache's misses take."""
_FLOORS = np.geomspace(0.01, 3, 12)
"""The levels that a decay may settle on, as shares of the height that it starts from."""
_EVIDENCE_OF_A_LEVEL = 3.5
"""The log likelihood by which a level must beat a decay to nothing.
Choosing the best drop or floor gains up to about this much by chance."""
LONGEST_WAIT = 2
"""A lull is taken for a pause while it has lasted at most this many times the longest before it."""
_LEAST_BURSTS, _UNLIKE_BURSTS = 3, 4
_QUIET = 0.25
"""A segment is quiet at up to this share of its stretch's mean rate."""
_LUMP_EPOCHS, _LUMP_HEIGHT, _MOST_LUMPS = 2, 3, 8
_LEAST_STAIRS, _LIKE_STAIRS, _EVEN_STAIRS, _LEAST_STAIR = 5, 0.7, 2.5, 1 << 20


@dataclass(frozen=True)
class Trend:
    stretch: Series
    bursts: tuple[tuple[int, int], ...] = ()
    """The first and last epoch of each burst, if the growth came in bursts."""


def split(series: Series, starts: list[int]) -> list[Series]:
    return [series[start:end] for start, end in zip(starts, [*starts[1:], len(series)], strict=True)]


def spells(parts: list[Series], is_low: list[bool]) -> list[tuple[bool, list[Series]]]:
    """Runs of neighbouring segments that are all low or all not."""
    return [(low, [part for _, part in run]) for low, run in groupby(zip(is_low, parts, strict=True), lambda p: p[0])]


def _share(parts: list[Series]) -> float:
    return sum(part.share for part in parts)


def _has_many_increments(stretch: Series) -> bool:
    return stretch.increments >= LEAST_INCREMENTS and stretch.halves()[1].increments >= _LEAST_LATE_INCREMENTS


def _is_fading(stretch: Series) -> bool:
    """Whether the stretch's later half is lower than its earlier, by more than chance would make it."""
    early, late = stretch.halves()
    if late.rate < early.rate / 2 and stretch.sums.samples() < _FEW_SAMPLES:
        return True
    if late.rate >= _LOW * early.rate:
        return False
    sums = stretch.sums
    noise = max(scatter(sums.bytes, stretch.exposure), float(sums.variance.sum()) / stretch.bytes, 1.0)
    chance = surprise(stretch.bytes / noise, late.bytes / stretch.bytes, late.share / stretch.share)
    return chance >= _FADING_SURPRISE


def _levels_off(series: Series, before: Series, last: Series) -> bool:
    """Whether a fall to a level that holds fits the last two segments better than any decay towards nothing does.
    A leak under a warm-up gives the first. A cache of keys that are seen ever more seldom gives the second."""
    both = series[-len(before) - len(last) :]
    place = (np.cumsum(series.exposure) - series.exposure / 2)[-len(both) :]
    exponentials = np.exp(-_DECAYS * (place - place[0]))

    def best_fit(*rates: Array) -> float:
        expected = np.vstack(rates) * both.exposure
        shares = np.maximum(expected / expected.sum(1, keepdims=True), 1e-300)
        return float((np.log(shares) @ both.sums.bytes).max()) / unit(both)

    drop = np.repeat([before.rate, last.rate], [len(before), len(last)])
    # Only a floor that has been reached counts: it makes up most of the rate at the end.
    with_floors = [exponentials[exponentials[:, -1] < floor / 4] + floor for floor in _FLOORS]
    to_nothing = best_fit(exponentials, (place / place[0]) ** -_POWERS)
    return best_fit(drop, *with_floors) - to_nothing >= _EVIDENCE_OF_A_LEVEL


def _in_bursts(series: Series, starts: list[int]) -> Iterator[Trend]:
    """Yields trends of three or more bursts of like size, with the next not overdue. The longest comes first."""
    parts = split(series, starts)
    for first, start in enumerate(starts[: 2 - 2 * _LEAST_BURSTS]):
        stretch = series[start:]
        runs = spells(parts[first:], [part.rate <= _QUIET * stretch.rate for part in parts[first:]])
        bursts = [run for quiet, run in runs if not quiet]
        if runs[0][0] or len(bursts) < _LEAST_BURSTS:
            continue
        sizes = np.array([sum(part.bytes for part in run) for run in bursts])
        longest_pause = max(_share(run) for quiet, run in runs[:-1] if quiet)
        is_overdue = runs[-1][0] and _share(runs[-1][1]) > LONGEST_WAIT * longest_pause
        if sizes.max() <= _UNLIKE_BURSTS * np.median(sizes) and not is_overdue and _has_many_increments(stretch):
            yield Trend(stretch, tuple((int(run[0].epochs[0]), int(run[-1].epochs[-1])) for run in bursts))


def _steady(series: Series, starts: list[int]) -> Iterator[Trend]:
    """Yields the last segment as a trend, if it has many increments, is not fading, and is level after any fall."""
    *earlier, last = split(series, starts)
    has_fallen = bool(earlier) and last.rate < earlier[-1].rate
    if not _has_many_increments(last) or _is_fading(last):
        return
    if not has_fallen or (last.share >= SETTLED and _levels_off(series, earlier[-1], last)):
        yield Trend(last)


def _gaps(stretch: Series) -> list[float]:
    return list(np.diff(np.cumsum(stretch.exposure)[stretch.sums.bytes > 0]).tolist())


def _second_longest(lulls: list[float]) -> float:
    """The second longest lull, or 0 if there are fewer than two. One lull is no habit."""
    return sorted([0.0, 0.0, *lulls])[-2]


def _uneven(series: Series, starts: list[int]) -> Iterator[Trend]:
    """Yields trends of several segments, for when the last is too short to judge alone.
    It may be a rise, or a lull like those before it."""
    parts = split(series, starts)
    last = parts[-1]
    for first in reversed(range(len(parts) - 1)):
        stretch = series[starts[first] :]
        early, late = stretch.halves()
        if not _has_many_increments(stretch) or late.rate < early.rate / 2:
            continue
        runs = spells(parts[first:], [part.rate <= last.rate / _LOW for part in parts[first:]])
        lulls = [_share(run) for low, run in runs[1:-1] if low]
        longest_lull = max(_second_longest(_gaps(stretch)), _second_longest(lulls))
        is_a_lull = _share(runs[-1][1]) <= LONGEST_WAIT * longest_lull and not runs[0][0]
        is_level = not first and last.rate >= _LOW * stretch.rate and not _is_fading(stretch)
        if last.rate >= stretch.rate or is_level or is_a_lull:
            yield Trend(stretch)


def _stairs(series: Series) -> Iterator[Trend]:
    """Yields a trend if there are five or more large, like increments at a regular pace, as reloads give.
    Chance seldom makes those."""
    amounts = series.sums.bytes
    filled = np.flatnonzero(amounts)
    if len(filled) < _LEAST_STAIRS or _is_noisy(series):
        return
    gaps = np.diff(filled)
    starts = filled[np.append(True, gaps > gaps.max() / 2)]
    increments, pace = np.add.reduceat(amounts, starts)[1:], np.diff(starts)[1:]
    if len(increments) < _LEAST_STAIRS - 1 or increments.min() < max(_LIKE_STAIRS * increments.max(), _LEAST_STAIR):
        return
    if pace.max() <= _EVEN_STAIRS * pace.min() and len(series) - filled[-1] <= LONGEST_WAIT * pace.max():
        yield Trend(series[starts[1] : min(starts[-1] + round(pace.mean()), len(series))])


def _is_noisy(series: Series) -> bool:
    """Whether the sampling error is over 5% of the bytes. Sampling makes like increments out of anything."""
    return bool(series.sums.variance.sum() > (0.05 * series.bytes) ** 2)


def _without_lumps(series: Series, starts: list[int]) -> Series:
    """The series without its few tall, brief segments.
    A pool's growth increment, or a lazily loaded model, would drown a small leak on the same line."""
    filled = series.sums.bytes[series.sums.bytes > 0]
    parts = split(series, starts)
    lumps = [
        part.epochs
        for part in parts
        if len(part) <= _LUMP_EPOCHS and len(filled) and part.bytes > _LUMP_HEIGHT * np.median(filled)
    ]
    return series[~np.isin(series.epochs, np.concatenate(lumps))] if 0 < len(lumps) <= _MOST_LUMPS else series


def _trends(series: Series, starts: list[int]) -> Iterator[Trend]:
    yield from _in_bursts(series, starts)
    yield from _steady(series, starts)
    yield from _uneven(series, starts)


def current_trend(series: Series, starts: list[int]) -> Trend | None:
    """The growth that is still going on, or None if it has stopped, is fading, or came in too few increments.
    `starts` are where the series' segments start."""
    smooth = _without_lumps(series, starts)
    if 0 < len(smooth) < len(series) and (trend := next(_trends(smooth, segments(smooth)), None)):
        return trend
    return next(_trends(series, starts), None) or next(_stairs(series), None)
