"""Which labels explain growth that no request owns, by regression on their counts over time."""

from typing import NamedTuple

import numpy as np

from ...capture.format.image import Array
from ...capture.model import Counts

_SLICES = 64
"""The run is cut into this many equal spans of time, each of which is one observation."""
_MOST_LABELS = 24
"""The rarer labels beyond this many share one column, so that there are far fewer unknowns than observations."""
_STANDARD_ERRORS = 4
"""A label is named if its rate is this many standard errors above zero. It is high because many labels are tested."""


class Share(NamedTuple):
    label: int
    bytes_per_request: float
    error: float
    requests: float


def explain(times: Array, weight: Array, counts: dict[int, list[Counts]], start: float, end: float) -> list[Share]:
    """The labels whose rate is clearly above zero, largest total first.

    When the mix of labels never varies, the errors are huge and none is named.
    """
    edges = np.linspace(start, end, _SLICES + 1)
    series = {
        label: np.diff(sum(np.interp(edges, one.time, one.total) for one in several))
        for label, several in counts.items()
    }
    labels = sorted((label for label in series if series[label].any()), key=lambda label: -series[label].sum())
    if not labels:
        return []
    named = labels[:_MOST_LABELS]
    columns = [series[label] for label in named]
    if labels[_MOST_LABELS:]:
        columns.append(np.sum([series[label] for label in labels[_MOST_LABELS:]], 0))
    design, growth = np.column_stack(columns), np.histogram(times, edges, weights=weight)[0]
    gram = design.T @ design
    inverse = np.linalg.inv(gram + np.diag(np.diag(gram)) * 1e-9)
    rates = inverse @ design.T @ growth
    scatter = max(((growth - design @ rates) ** 2).sum() / (_SLICES - len(columns)), (0.01 * growth.mean()) ** 2)
    errors = np.sqrt(np.diag(inverse) * scatter)
    shares = [
        Share(label, float(rate), float(error), float(series[label].sum()))
        for label, rate, error in zip(named, rates, errors, strict=False)
        if rate > _STANDARD_ERRORS * error
    ]
    return sorted(shares, key=lambda share: -share.bytes_per_request * share.requests)
