"""Stage 4: a leak's rate for each label and outcome, and which of those differ."""

from dataclasses import dataclass

import numpy as np

from ...capture.format.image import Array
from ...capture.format.layout import Outcome
from .intervals import Estimate, surprise
from .model import Reading, bytes_left_by
from .tally import Tally

NO_LABEL = -1
_SIGNIFICANT = 7.0
"""The surprise at which outcomes are taken to differ, as minus the log of a chance: about one in a thousand."""
_ONLY = 20
"""One outcome is the only one that leaks if its rate is this many times that of the others..."""
_CRUMBS = 0.25
"""...and they hold under this share of the bytes."""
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
    """The only outcome that leaks, if there is one, and else each outcome's rate, if they differ.
    It compares the rate of the outcome that leaks most with that of the others."""
    rates = held / np.maximum(requests, 0.5)
    top = int(rates.argmax())
    other_bytes, other_requests = held.sum() - held[top], requests.sum() - requests[top]
    events = min(samples, max(requests[top], 1) * held.sum() / held[top])
    if surprise(events, other_bytes / held.sum(), other_requests / max(requests.sum(), 1e-9)) < _SIGNIFICANT:
        return None, ()
    other_rate = other_bytes / other_requests
    if top != Outcome.OK and rates[top] >= _ONLY * other_rate and other_bytes < _CRUMBS * held.sum():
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
    """Groups the shares whose rates are alike.
    They must come largest first: each joins the first group whose largest it is like."""
    groups: list[list[Share]] = []
    for share in found:
        home = next((group for group in groups if _are_alike(group[0], share)), None)
        if home is None:
            groups.append([share])
        else:
            home.append(share)
    return groups
