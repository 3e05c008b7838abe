"""Stage 1, who never dies? A live block is evidence only once it has outlived the lifetimes that were seen to end."""

import numpy as np

from ...capture.format.image import Array
from .tally import EPOCHS, Tally

SLIVER = 2
"""The shortest horizon, in epochs.
The shim drops rows that die within one, so blocks this young may be buffers in passing."""
_LEVEL = 1.1
"""The curve has levelled off where it is within this factor of its end."""
_PRIOR_SAMPLES = 20
"""So many more samples are taken to be at risk at each age.
Few blocks reach the highest ages, and a stray death there must be no cliff."""
_MARGIN, _MOST_MARGIN = 0.25, 6
"""The next lifetime may be longer than those seen: by this share of them, up to so many epochs."""
_AGES = np.maximum(np.arange(EPOCHS) - np.arange(EPOCHS)[:, None], 0).ravel()


def deaths_by_age(tally: Tally) -> Array:
    return np.bincount(_AGES, tally.lifetimes.ravel(), EPOCHS)


def _from_each_on(by_age: Array) -> Array:
    return np.cumsum(by_age[::-1])[::-1]


def survival(tally: Tally, since: int = 0) -> Array:
    """The share of bytes that outlive each age, in epochs (Kaplan and Meier's estimate).

    Live blocks born before `since` are left out.
    """
    deaths, alive = deaths_by_age(tally), tally.alive.bytes.sum(0) * (np.arange(EPOCHS) >= since)
    squares = np.bincount(_AGES, tally.lifetime_squares.ravel(), EPOCHS)
    usual_weight = _from_each_on(squares) / np.maximum(_from_each_on(deaths), 1e-9)
    at_risk = _from_each_on(deaths + alive[::-1]) + _PRIOR_SAMPLES * usual_weight
    return np.cumprod(1 - deaths / np.maximum(at_risk, 1e-9))


def with_margin(age: int) -> int:
    return min(age + min(round(_MARGIN * age), _MOST_MARGIN) + SLIVER, EPOCHS)


def horizon(tally: Tally, since: int = 0) -> int:
    """The age, in epochs, beyond which a block is taken never to die: where survival levels off."""
    if not tally.freed.bytes.any():
        return SLIVER
    curve = survival(tally, since)
    return with_margin(int(np.argmax(curve <= _LEVEL * curve[-1])))


def longest_lifetime(tally: Tally) -> int:
    """The horizon if even one stray death is believed."""
    return with_margin(int(np.flatnonzero(deaths_by_age(tally)).max(initial=0)))
