"""Finds the age beyond which a line's blocks are never freed. Only live blocks older than that are evidence of a
leak."""

import numpy as np

from ...capture.format.image import Array
from .tally import EPOCHS, Tally

SLIVER = 2
"""The shortest horizon, in epochs. The shim drops rows that die within one epoch, so a block this young may be a
temporary buffer even if the line shows no frees."""
_LEVEL = 1.1
"""The curve has levelled off where it is within this factor of its end."""
_PRIOR_SAMPLES = 20
"""This many extra samples are taken to be at risk at each age. Few blocks reach the highest ages, and without these one
stray free there would make the curve drop sharply."""
_MARGIN = 0.25
"""The horizon is lengthened by this share, as the next lifetime may be longer than those that were seen."""
_MOST_MARGIN = 6
"""The most epochs that the margin adds, as each one is taken from the part of the run that can be judged."""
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
    """The horizon that the single longest lifetime gives, however rare such lifetimes are."""
    return with_margin(int(np.flatnonzero(deaths_by_age(tally)).max(initial=0)))
