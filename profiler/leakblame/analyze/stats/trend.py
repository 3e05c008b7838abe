"""Step 2, is it still going on? Finds the stretch in which lasting blocks have come at their current rate."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby

import numpy as np

from .intervals import surprise
from .series import Series, scatter, segments

LEAST_STEPS = 8
"""Fewer are what lazy loading and a pool's growth give."""
_LEAST_LATE_STEPS = 2.9
"""In the later half of a stretch: three, which need not be quite equal."""
SETTLED = 1 / 8
"""The share of the run for which a rate must have held, once it has fallen, to be believed."""
_LOW = 0.75
"""A rate under this share of another has fallen. Smaller changes are what the mix of requests does."""
_FADING_SURPRISE, _FADING_AGAIN_SURPRISE = 4.0, 2.0
"""It takes less to believe in a fall when there has been one before."""
LONGEST_WAIT = 2
"""A lull is taken for a pause while it has lasted at most this many times the longest before it."""
_LEAST_BURSTS, _UNLIKE_BURSTS = 3, 4
_QUIET = 0.25
"""Of a stretch's mean rate."""
_LUMP_EPOCHS, _LUMP_HEIGHT, _MOST_LUMPS = 2, 3, 8
_LEAST_STAIRS, _LIKE_STAIRS, _EVEN_STAIRS, _LEAST_STAIR = 5, 0.7, 2.5, 1 << 20


@dataclass(frozen=True)
class Trend:
    stretch: Series
    bursts: tuple[tuple[int, int], ...] = ()
    """The first and last epoch of each, if it came in bursts."""


def split(series: Series, starts: list[int]) -> list[Series]:
    return [series[start:end] for start, end in zip(starts, [*starts[1:], len(series)], strict=True)]


def spells(parts: list[Series], is_low: list[bool]) -> list[tuple[bool, list[Series]]]:
    """Runs of neighbouring segments that are all low or all not."""
    return [(low, [part for _, part in run]) for low, run in groupby(zip(is_low, parts, strict=True), lambda p: p[0])]


def _share(parts: list[Series]) -> float:
    return sum(part.share for part in parts)


def _has_many_steps(stretch: Series) -> bool:
    return stretch.steps >= LEAST_STEPS and stretch.halves()[1].steps >= _LEAST_LATE_STEPS


def _is_fading(stretch: Series, has_fallen: bool) -> bool:
    early, late = stretch.halves()
    if not has_fallen and late.rate >= _LOW * early.rate:
        return False
    sums = stretch.sums
    unit = max(scatter(sums.bytes, stretch.exposure), float(sums.variance.sum()) / stretch.bytes, 1.0)
    chance = surprise(stretch.bytes / unit, late.bytes / stretch.bytes, late.share / stretch.share)
    is_lower = late.rate < (1 + 2 * _LOW) / 3 * early.rate
    return is_lower and chance >= (_FADING_AGAIN_SURPRISE if has_fallen else _FADING_SURPRISE)


def _in_bursts(series: Series, starts: list[int]) -> Iterator[Trend]:
    """Three or more of like size, back to the first that is like the rest, with the next not overdue."""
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
        if sizes.max() <= _UNLIKE_BURSTS * np.median(sizes) and not is_overdue and _has_many_steps(stretch):
            yield Trend(stretch, tuple((int(run[0].epochs[0]), int(run[-1].epochs[-1])) for run in bursts))


def _steady(series: Series, starts: list[int]) -> Iterator[Trend]:
    """The last segment alone."""
    *earlier, last = split(series, starts)
    has_fallen = bool(earlier) and last.rate < earlier[-1].rate
    if _has_many_steps(last) and (last.share >= SETTLED or not has_fallen) and not _is_fading(last, has_fallen):
        yield Trend(last)


def _gaps(stretch: Series) -> list[float]:
    return list(np.diff(np.cumsum(stretch.exposure)[stretch.sums.bytes > 0]).tolist())


def _second_longest(lulls: list[float]) -> float:
    """One lull is no habit."""
    return sorted([0.0, 0.0, *lulls])[-2]


def _uneven(series: Series, starts: list[int]) -> Iterator[Trend]:
    """The last segment is too short to judge. It may be a rise, or a lull like those before it."""
    parts = split(series, starts)
    last = parts[-1]
    for first in reversed(range(len(parts) - 1)):
        stretch = series[starts[first] :]
        early, late = stretch.halves()
        if not _has_many_steps(stretch) or late.rate < early.rate / 2:
            continue
        runs = spells(parts[first:], [part.rate <= last.rate / _LOW for part in parts[first:]])
        lulls = [_share(run) for low, run in runs[1:-1] if low]
        longest_lull = max(_second_longest(_gaps(stretch)), _second_longest(lulls))
        is_a_lull = _share(runs[-1][1]) <= LONGEST_WAIT * longest_lull and not runs[0][0]
        if last.rate >= _LOW * stretch.rate or is_a_lull:
            yield Trend(stretch)


def _stairs(series: Series) -> Iterator[Trend]:
    """Five or more large, like steps at a regular pace, as reloads give. Chance seldom makes those."""
    amounts = series.sums.bytes
    filled = np.flatnonzero(amounts)
    if len(filled) < _LEAST_STAIRS or _is_noisy(series):
        return
    gaps = np.diff(filled)
    starts = filled[np.append(True, gaps > gaps.max() / 2)]
    steps, pace = np.add.reduceat(amounts, starts)[1:], np.diff(starts)[1:]
    if len(steps) < _LEAST_STAIRS - 1 or steps.min() < max(_LIKE_STAIRS * steps.max(), _LEAST_STAIR):
        return
    if pace.max() <= _EVEN_STAIRS * pace.min() and len(series) - filled[-1] <= LONGEST_WAIT * pace.max():
        yield Trend(series[starts[1] : min(starts[-1] + round(pace.mean()), len(series))])


def _is_noisy(series: Series) -> bool:
    """Sampling makes like steps out of anything."""
    return bool(series.sums.variance.sum() > (0.05 * series.bytes) ** 2)


def _without_lumps(series: Series, starts: list[int]) -> Series:
    """A pool's growth step, or a lazily loaded model, would drown a small leak on the same line."""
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
    """None if growth has stopped, is fading, or came in too few steps. `starts` are the series' segments."""
    smooth = _without_lumps(series, starts)
    if 0 < len(smooth) < len(series) and (trend := next(_trends(smooth, segments(smooth)), None)):
        return trend
    return next(_trends(series, starts), None) or next(_stairs(series), None)
