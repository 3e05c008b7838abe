"""Finds hung requests: those that ran far longer than is usual for their label, and had not ended when serving did."""

from math import inf

import numpy as np

from ...capture.format.image import Array
from ...capture.format.layout import Outcome
from ...capture.model import Capture
from ..stats.grouping import groups

_LEAST_PILE = 8
"""Overdue requests count as hung once a label has this many. Fewer are just slow or stuck, and show no trend."""
_LARGEST_BURST, _LONGEST_BURST = 64, 30
"""Up to this many requests, that came within this many seconds and that none has overtaken, are a burst and no pile.
They are slow because they are many."""
_TIMES_THE_SLOWEST = 2
"""A request is overdue at this many times the duration of its label's slow requests."""
_LEAST_SHARE_OF_THE_RUN = 1 / 64
"""A request must also have lasted this share of the run, so that a brief stall of fast requests does not count."""
_CANCELLING = 1.0
"""A request that fails within this many seconds of the exit may have been cancelled by the shutdown."""
_GETTING_READY = 0.1
"""Cancelling is taken to begin this many seconds before the first cancelled request ends."""
_TIME_SLICES = 32
"""Cancelled requests are split by time into this many groups, each with its own sampling odds."""
_CUT_SHORT = Outcome.ERROR, Outcome.ABORTED
_SLOW_PERCENTILE = 99
"""The percentile of successful requests' durations that counts as slow. The maximum would depend on one outlier."""


def overdue_ages(capture: Capture, span: Array) -> Array:
    """For each request, the age from which it is overdue. `span` is how long each process served."""
    requests = capture.requests
    allowed = _LEAST_SHARE_OF_THE_RUN * span[requests["process"]]
    for members in groups(np.ascontiguousarray(requests["label"]), np.arange(len(requests))):
        done = members[(requests["outcome"][members] == Outcome.OK) & (requests["ended"][members] < inf)]
        if len(done):
            slowest = np.percentile(requests["ended"][done] - requests["began"][done], _SLOW_PERCENTILE)
            allowed[members] = np.maximum(allowed[members], _TIMES_THE_SLOWEST * slowest)
    return np.asarray(allowed)


def _piles(requests: Array, chosen: Array) -> Array:
    """Narrows the mask `chosen` to the requests whose label has enough chosen ones to make a pile."""
    counts = np.bincount(requests["label"][chosen] + 1, minlength=requests["label"].max(initial=0) + 2)
    return np.asarray(chosen & (counts[requests["label"] + 1] >= _LEAST_PILE))


def cancelled_from(capture: Capture, allowed: Array, stop: Array) -> Array:
    """For each process, when it began to cancel its overdue requests on the way out; infinite if it did not."""
    requests, process = capture.requests, capture.requests["process"]
    last_arrival, first = np.full(len(stop), -inf), np.full(len(stop), inf)
    np.maximum.at(last_arrival, process, requests["began"])
    at_the_end = requests["ended"] > np.maximum(last_arrival, stop - _CANCELLING)[process]
    overdue = requests["ended"] - requests["began"] > allowed
    cancelled = _piles(requests, at_the_end & overdue & np.isin(requests["outcome"], _CUT_SHORT))
    np.minimum.at(first, process[cancelled], requests["ended"][cancelled])
    # Cancelling them all takes memory of its own, before the first has ended.
    return np.asarray(np.maximum(last_arrival + 1e-6, first - _GETTING_READY))


def piled_up(capture: Capture, allowed: Array, stop: Array) -> Array:
    requests = capture.requests
    end = stop[requests["process"]]
    overdue = _piles(requests, (requests["ended"] > end) & (end - requests["began"] > allowed))
    for members in groups(requests["label"][overdue], np.flatnonzero(overdue)):
        began = requests["began"][members]
        done = (requests["label"] == requests["label"][members[0]]) & (requests["ended"] <= end)
        is_overtaken = (began < requests["began"][done].max(initial=-inf)).sum() >= _LEAST_PILE
        overdue[members] = is_overtaken or len(members) > _LARGEST_BURST or np.ptp(began) > _LONGEST_BURST
    return overdue


def stands_for(capture: Capture, is_hung: Array, stop: Array) -> Array:
    """For each request, how many hung requests it stands for. The capture keeps a cancelled request only if it left a
    sampled block, so each of those stands for others too."""
    requests, each = capture.requests, is_hung.astype(float)
    cancelled = np.flatnonzero(is_hung & np.isin(requests["outcome"], _CUT_SHORT))
    rows = capture.rows[np.isin(capture.rows["request"], cancelled)] if len(cancelled) else capture.rows[:0]
    odds = np.full(len(requests), inf)
    np.minimum.at(odds, rows["request"], rows["scale"])
    odds[odds == inf] = 1
    for members in groups(
        requests["process"][cancelled].astype(np.int64) << 32 | requests["label"][cancelled], cancelled
    ):
        process, label = requests[members[0]][["process", "label"]].tolist()
        if counts := capture.processes[process].counts.get(label):
            failed = counts.error + counts.aborted
            failed_before = failed[counts.time <= stop[process]].max(initial=0)
            # The sampling interval adapts, so the odds vary with time. One request's own odds are too noisy, so use the
            # median of its neighbours.
            in_order = members[np.argsort(requests["began"][members])]
            for near in np.array_split(in_order, min(_TIME_SLICES, len(members))):
                odds[near] = np.median(odds[near])
            each[members] = odds[members] * max(failed[-1] - failed_before, len(members)) / odds[members].sum()
    return np.asarray(each)
