"""Decides whether growth is still going on, and finds the stretch of the run that has its current rate."""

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
"""The fewest increments in the later half of a stretch. It is just under 3, as three unequal increments count as
less."""
SETTLED = 1 / 8
"""The share of the run for which a lower rate, or a pause, must have lasted before it is believed."""
_LOW = 0.75
"""A rate has fallen if it is under this share of the earlier rate. A changing mix of requests causes smaller falls."""
_FADING_SURPRISE = 4.0
"""A stretch is fading if the `surprise` of its fall reaches this. A steady leak does so about once in a thousand."""
_FEW_SAMPLES = 24
"""With fewer samples, no test has the power to show a fall, so a fall by half is believed as it stands."""
_DECAYS = np.geomspace(1, 60, 32)[:, None]
"""The rates of exponential decay, per run, that are tried as the shape of a filling cache's misses."""
_POWERS = np.geomspace(0.4, 6, 32)[:, None]
"""The exponents of the power laws that are tried for the same purpose."""
_FLOORS = np.geomspace(0.01, 3, 12)
"""The levels that a decay may settle on, as shares of the height that it starts from."""
_EVIDENCE_OF_A_LEVEL = 3.5
"""The log likelihood by which a level must beat a decay to nothing.
Choosing the best drop or floor gains up to about this much by chance."""
LONGEST_WAIT = 2
"""Growth that has paused is still current until the pause has lasted this many times the longest earlier one."""
_OVERDUE = 3
"""A stretch's growth has stopped if it ends in a wait of over this many times the longest between its increments.
A steady leak of the fewest increments does so once in 120 times, and a larger one far more rarely."""
_SCRAP = 0.01
"""An epoch with under this share of a usual increment ends no wait, as a model's small buffers do not."""
_LEAST_BURSTS = 3
"""The fewest bursts that make a leak. Two may be unrelated events, such as two lazy loads."""
_UNLIKE_BURSTS = 4
"""No burst may be over this many times the median one, or the growth is mostly one event that has not recurred."""
_QUIET = 0.25
"""A segment is quiet at up to this share of its stretch's mean rate."""
_LUMP_EPOCHS = 2
"""A lump is one sudden allocation, such as a lazy load. It spans at most this many epochs, as it may cross an edge."""
_LUMP_HEIGHT = 3
"""A lump holds over this many times the median of the epochs that have any bytes."""
_MOST_LUMPS = 8
"""Lumps are set aside only if there are at most this many. More than that may be the leak itself."""
_LEAST_STAIRS = 5
"""The fewest increments that make a staircase. It is under LEAST_INCREMENTS, as their regularity is evidence too."""
_LIKE_STAIRS = 0.7
"""The smallest stair must be this share of the largest, as a repeated action leaks about the same each time."""
_EVEN_STAIRS = 2.5
"""The longest wait between stairs may be this many times the shortest. A pool's expansions come ever further apart."""
_LEAST_STAIR = 1 << 20
"""The fewest bytes in each stair. The rule is meant for large, rare events such as reloading a model."""
_STAIRS_SAMPLING_ERROR = 0.05
"""Stairs are not sought if the sampling error is over this share of the bytes. Samples have equal weights, so a few of
them would look like equal stairs."""
_STEEP_FALL = 0.5
"""If the later half's rate is under this share of the earlier half's, growth with few samples or with an uneven pace is
taken to be fading, with no further test."""
_DECAY_LEFT = 0.25
"""A decay has reached its floor if what is left of it at the end is under this share of the floor."""


@dataclass(frozen=True)
class Trend:
    stretch: Series
    bursts: tuple[tuple[int, int], ...] = ()
    """The first and last epoch of each burst, if the growth came in bursts."""


def split(series: Series, starts: list[int]) -> list[Series]:
    return [series[start:end] for start, end in zip(starts, [*starts[1:], len(series)], strict=True)]


def _consecutive_runs(parts: list[Series], is_low: list[bool]) -> list[tuple[bool, list[Series]]]:
    """Groups neighbouring segments that have the same value in `is_low`. Returns each group with that value."""
    return [(low, [part for _, part in run]) for low, run in groupby(zip(is_low, parts, strict=True), lambda p: p[0])]


def _share(parts: list[Series]) -> float:
    return sum(part.share for part in parts)


def _has_many_increments(stretch: Series) -> bool:
    return stretch.increments >= LEAST_INCREMENTS and stretch.halves()[1].increments >= _LEAST_LATE_INCREMENTS


def _is_fading(stretch: Series) -> bool:
    """Whether the stretch's later half is lower than its earlier, by more than chance would make it."""
    early, late = stretch.halves()
    if late.rate < _STEEP_FALL * early.rate and stretch.sums.samples() < _FEW_SAMPLES:
        return True
    if late.rate >= _LOW * early.rate:
        return False
    sums = stretch.sums
    noise = max(scatter(sums.bytes, stretch.exposure), float(sums.variance.sum()) / stretch.bytes, 1.0)
    chance = surprise(stretch.bytes / noise, late.bytes / stretch.bytes, late.share / stretch.share)
    return chance >= _FADING_SURPRISE


def _levels_off(series: Series, before: Series, last: Series) -> bool:
    """Whether the last two segments fit a fall to a steady level better than any decay towards zero. A leak behind a
    warm-up falls to a level. A cache that meets new keys ever more rarely decays to zero."""
    both = series[-len(before) - len(last) :]
    place = (np.cumsum(series.exposure) - series.exposure / 2)[-len(both) :]
    exponentials = np.exp(-_DECAYS * (place - place[0]))

    def best_fit(*rates: Array) -> float:
        expected = np.vstack(rates) * both.exposure
        shares = np.maximum(expected / expected.sum(1, keepdims=True), 1e-300)
        return float((np.log(shares) @ both.sums.bytes).max()) / unit(both)

    drop = np.repeat([before.rate, last.rate], [len(before), len(last)])
    # Only a floor that has been reached counts: it makes up most of the rate at the end.
    with_floors = [exponentials[exponentials[:, -1] < _DECAY_LEFT * floor] + floor for floor in _FLOORS]
    to_nothing = best_fit(exponentials, (place / place[0]) ** -_POWERS)
    return best_fit(drop, *with_floors) - to_nothing >= _EVIDENCE_OF_A_LEVEL


def _in_bursts(series: Series, starts: list[int]) -> Iterator[Trend]:
    """Yields trends of three or more bursts of like size, with the next not overdue. The longest comes first."""
    parts = split(series, starts)
    for first, start in enumerate(starts[: 2 - 2 * _LEAST_BURSTS]):
        stretch = series[start:]
        runs = _consecutive_runs(parts[first:], [part.rate <= _QUIET * stretch.rate for part in parts[first:]])
        bursts = [run for quiet, run in runs if not quiet]
        if runs[0][0] or len(bursts) < _LEAST_BURSTS:
            continue
        sizes = np.array([sum(part.bytes for part in run) for run in bursts])
        longest_pause = max(_share(run) for quiet, run in runs[:-1] if quiet)
        is_overdue = runs[-1][0] and _share(runs[-1][1]) > LONGEST_WAIT * longest_pause
        if sizes.max() <= _UNLIKE_BURSTS * np.median(sizes) and not is_overdue and _has_many_increments(stretch):
            yield Trend(stretch, tuple((int(run[0].epochs[0]), int(run[-1].epochs[-1])) for run in bursts))


def _is_overdue(stretch: Series) -> bool:
    """A few increments cannot pay for a cut, so one segment may have a model's layers and the quiet after them."""
    times = np.cumsum(stretch.exposure)[stretch.sums.bytes > _SCRAP * stretch.bytes / stretch.increments]
    return bool(stretch.share - times[-1] > _OVERDUE * np.diff(times).max())


def _steady(series: Series, starts: list[int]) -> Iterator[Trend]:
    """Yields the last segment as a trend, if it has many increments, has not faded or stopped, and is level after any
    fall."""
    *earlier, last = split(series, starts)
    has_fallen = bool(earlier) and last.rate < earlier[-1].rate
    if not _has_many_increments(last) or _is_fading(last) or _is_overdue(last):
        return
    if not has_fallen or (last.share >= SETTLED and _levels_off(series, earlier[-1], last)):
        yield Trend(last)


def _gaps(stretch: Series) -> list[float]:
    return list(np.diff(np.cumsum(stretch.exposure)[stretch.sums.bytes > 0]).tolist())


def _second_longest(lulls: list[float]) -> float:
    """The second longest lull, or 0 if there are fewer than two. A single long lull does not show that lulls are
    normal."""
    return sorted([0.0, 0.0, *lulls])[-2]


def _uneven(series: Series, starts: list[int]) -> Iterator[Trend]:
    """Yields trends that span several segments, for when the last is too short to judge alone. The last segment must be
    a rise, or near the mean rate, or a lull like earlier ones."""
    parts = split(series, starts)
    last = parts[-1]
    for first in reversed(range(len(parts) - 1)):
        stretch = series[starts[first] :]
        early, late = stretch.halves()
        if not _has_many_increments(stretch) or late.rate < _STEEP_FALL * early.rate:
            continue
        runs = _consecutive_runs(parts[first:], [part.rate <= last.rate / _LOW for part in parts[first:]])
        lulls = [_share(run) for low, run in runs[1:-1] if low]
        longest_lull = max(_second_longest(_gaps(stretch)), _second_longest(lulls))
        is_a_lull = _share(runs[-1][1]) <= LONGEST_WAIT * longest_lull and not runs[0][0]
        is_level = not first and last.rate >= _LOW * stretch.rate and not _is_fading(stretch)
        if is_a_lull or ((last.rate >= stretch.rate or is_level) and not _is_overdue(stretch)):
            yield Trend(stretch)


def _stairs(series: Series) -> Iterator[Trend]:
    """Yields a trend if there are several large, similar increments at a regular pace, as reloads give. Chance seldom
    makes those."""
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
    """Whether the sampling error is too large for the sizes of increments to be compared."""
    return bool(series.sums.variance.sum() > (_STAIRS_SAMPLING_ERROR * series.bytes) ** 2)


def _without_lumps(series: Series, starts: list[int]) -> Series:
    """The series without its few tall, brief segments. A pool's expansion, or a lazily loaded model, would otherwise
    hide a small leak on the same line."""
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


def lowest_from_then_on(levels: Array) -> Array:
    """At each reading, the lowest level from then on. What comes and goes adds nothing to this."""
    return np.minimum.accumulate(levels[::-1])[::-1]
