"""Which moments of a long series are kept: all that are recent or early, and evenly spaced ones between."""

import math

_SLICES_FOR_EACH_DOUBLING = 16
"""Near either end there are this many times fewer moments to each doubling of the distance than there are in all."""


def slot(time: int, start: int, now: int, slices: float) -> tuple[int, int]:
    """The power of two that is its width, and its number from the start. Keep one moment of each slot.

    Slots only ever widen by doubling, so what is kept later was kept before.
    """
    since_start, age = max(time - start, 1), max(now - time, 1)
    per_doubling = max(slices / _SLICES_FOR_EACH_DOUBLING, 1)
    width = max(min(min(since_start, age) / per_doubling, (now - start) / max(slices, 1)), 1)
    power = int(math.log2(width))
    return power, since_start >> power
