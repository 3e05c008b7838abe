"""The requests that made a peak, and the others that held about as much at its line at any time."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ...capture.format.image import Array
from ..peak_evidence import Peak
from ..tables.lifetimes import Lifetimes
from ..tables.log_join import by_log
from .breakdown import request_shares

_ABOUT_AS_MUCH = 1 / 3
"""A request is guilty if it held this share of what the peak's largest one did."""


def _held(lifetimes: Lifetimes, peak: Peak, peaks: Sequence[Peak]) -> Array:
    """Brief blocks are known from the highest peaks, and large ones from their rows too."""
    capture = lifetimes.capture
    held, site = np.zeros(len(capture.requests)), np.bincount(peak.live["site"], peak.live["extra"]).argmax()
    for one in peaks:
        records, requests, shares = request_shares(capture, one.live)
        is_there = np.isin(requests, requests[one.live["site"][records] == site])
        held = np.maximum(held, np.bincount(requests, one.live["bytes"][records] * shares * is_there, len(held)))
    rows = capture.rows[lifetimes.blame.site_of[capture.rows["stack"]] == site]
    rows = rows[(rows["request"] >= 0) & (rows["step"] == 0)]
    # The request's other lines are taken to hold as much more as they did at the peak.
    largest = peak.requests[0]
    np.maximum.at(held, rows["request"], rows["size"] * largest.bytes / largest.site_bytes)
    return np.asarray(held * (held >= _ABOUT_AS_MUCH * largest.bytes))


def with_what_the_log_says(lifetimes: Lifetimes, peaks: Sequence[Peak]) -> list[Peak]:
    capture, found = lifetimes.capture, []
    for peak in peaks:
        if capture.joined_log and peak.cause in ("request", "concurrency") and peak.requests:
            held = _held(lifetimes, peak, peaks)
            labels = np.unique(capture.requests["label"][held > 0]).tolist()
            peak = replace(peak, by_log=by_log(capture, held, labels, is_any_time=peak.cause == "request"))
        found.append(peak)
    return found
