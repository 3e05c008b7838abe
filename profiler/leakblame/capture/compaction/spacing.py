"""Which moments of a long series are kept: all that are recent or early, and evenly spaced ones between."""

import math

_SLICES_FOR_EACH_DOUBLING = 16
"""Near the start and the end of a series, each doubling of the distance from that end gets `slices` divided by this
many slots."""


def slot(time: int, start: int, now: int, slices: float) -> tuple[int, int]:
    """The slot of time that `time` falls in, as the log2 of its width and its number from `start`.

    Callers keep one moment of each slot. Slots are narrow near `start` and `now`, and about 1/`slices` of the run in
    between. They only ever widen by doubling, so a later thinning never needs a moment that an earlier one dropped.
    """
    since_start, age = max(time - start, 1), max(now - time, 1)
    per_doubling = max(slices / _SLICES_FOR_EACH_DOUBLING, 1)
    width = max(min(min(since_start, age) / per_doubling, (now - start) / max(slices, 1)), 1)
    power = int(math.log2(width))
    return power, since_start >> power
