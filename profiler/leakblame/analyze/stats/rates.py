"""Splits a leak's rate by label and outcome, and finds which of those rates differ."""

from dataclasses import dataclass

import numpy as np

from ...capture.format.image import Array
from ...capture.format.layout import Outcome
from .intervals import Estimate, surprise
from .model import Reading, bytes_left_by
from .tally import Tally

NO_LABEL = -1
_SIGNIFICANT = 7.0
"""Outcomes are taken to differ at this `surprise`, which chance gives about once in a thousand."""
_ONLY = 20
"""An outcome is the only one that leaks if its bytes per request are this many times those of the others."""
_OTHER_OUTCOMES_SHARE = 0.25
"""The other outcomes must also hold under this share of the bytes. If they are far more common, they can hold much of
the leak even at a low rate."""
_ALIKE = 1.5
"""Labels whose rates may be within this factor of each other are one finding."""


@dataclass(frozen=True)
class Share:
    """One label's part of a leak."""

    label: int
    growth: Estimate
    """Bytes over all of its requests, at the current rate."""
    requests: float
    samples: float
    only: Outcome | None = None
    by_outcome: tuple[tuple[Outcome, float], ...] = ()
    """Bytes per request for each outcome, if the outcomes differ."""

    @property
    def rate(self) -> Estimate:
        return self.growth.times(1 / max(self.requests, 1e-9))


def _outcomes(held: Array, requests: Array, samples: float) -> tuple[Outcome | None, tuple[tuple[Outcome, float], ...]]:
    """Compares the outcome that leaks most per request with all the others. `held` and `requests` are by outcome.

    Returns the only outcome that leaks, or None; and each outcome's rate if several leak at different rates.
    """
    rates = held / np.maximum(requests, 0.5)
    top = int(rates.argmax())
    other_bytes, other_requests = held.sum() - held[top], requests.sum() - requests[top]
    events = min(samples, max(requests[top], 1) * held.sum() / held[top])
    if surprise(events, other_bytes / held.sum(), other_requests / max(requests.sum(), 1e-9)) < _SIGNIFICANT:
        return None, ()
    other_rate = other_bytes / other_requests
    if top != Outcome.OK and rates[top] >= _ONLY * other_rate and other_bytes < _OTHER_OUTCOMES_SHARE * held.sum():
        return Outcome(top), ()
    if rates[top] < _ALIKE * other_rate:
        return None, ()
    return None, tuple((outcome, float(rates[outcome])) for outcome in Outcome if requests[outcome] >= 1)


def shares(tally: Tally, reading: Reading, labels: tuple[int, ...]) -> list[Share]:
    """A share for each label that left anything, largest first. `labels` are those of the tally's classes."""
    found = []
    for at, label in enumerate([*labels, NO_LABEL]):
        classes = np.arange(len(tally.exposure)) // len(Outcome) == at
        sums, exposure = tally.alive[classes][:, reading.epochs], tally.exposure[classes]
        if not sums.bytes.any():
            continue
        requests = exposure[:, reading.epochs].sum(1)
        growth = bytes_left_by(tally, reading, classes).times(
            exposure.sum() / max(requests.sum(), exposure.sum() / 1e3, 1e-9)
        )
        outcomes = _outcomes(sums.bytes.sum(1), requests, sums.samples()) if label != NO_LABEL else (None, ())
        found.append(Share(label, growth, float(exposure.sum()), sums.samples(), *outcomes))
    return sorted(found, key=lambda share: -share.growth.value)


def _are_alike(one: Share, other: Share) -> bool:
    (low, high), (other_low, other_high) = one.rate.bounds(), other.rate.bounds()
    if one.only != other.only and min(one.samples, other.samples) >= 2 * _ONLY:
        return False
    return low <= _ALIKE * other_high and other_low <= _ALIKE * high


def alike(found: list[Share]) -> list[list[Share]]:
    """Groups the shares whose rates are alike. `found` must be sorted largest first, as each share joins the first
    group whose largest member has a similar rate."""
    groups: list[list[Share]] = []
    for share in found:
        home = next((group for group in groups if _are_alike(group[0], share)), None)
        if home is None:
            groups.append([share])
        else:
            home.append(share)
    return groups
