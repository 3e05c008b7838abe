"""The data of the page's table of requests."""

from typing import NamedTuple

import numpy as np

from ...analyze.analysis import Analysis
from ...analyze.views import ranking
from ...capture.format.image import Array, blocks
from ...capture.model import LONGEST_ID, Capture

MOST_REQUESTS = 1000


class Chosen(NamedTuple):
    held: Array
    """For each of the capture's requests, the bytes that it is known to hold."""
    shown: Array
    total: int
    """The number of requests that left anything behind or that a finding names."""


def _with_ids(capture: Capture, ids: set[str]) -> Array:
    """The indices of the requests with these IDs.

    Formatting every request's ID would be slow, so candidates are found first: by the start of the ID, as a long one
    may have been cut, or by the time in an ID of the form PID@START.
    """
    requests, width = capture.requests, LONGEST_ID - 3
    starts = np.array([id.encode(errors="replace")[:width] for id in ids], f"S{width}")
    is_near = np.zeros(len(requests), bool)
    for block in blocks(len(requests)):
        is_near[block] = np.isin(requests["id"][block].astype(starts.dtype), starts)
    unnamed = np.flatnonzero(requests["id"] == b"")
    times = [id.partition("@")[2] for id in ids]
    microseconds = np.array(
        [int(time.replace(".", "")) for time in times if time.replace(".", "", 1).isdecimal() and len(time) < 18], int
    )
    is_near[unnamed] = np.isin(np.round(requests["began"][unnamed] * 1e6), np.add.outer(microseconds, [-1, 0, 1]))
    return np.array([at for at in np.flatnonzero(is_near).tolist() if capture.request_id(at) in ids], int)


def choose(analysis: Analysis, most: int) -> Chosen:
    """Chooses the requests for the table: the `most` that left the most behind, and those that any finding names."""
    held = ranking.retained_bytes(analysis.judge, analysis.cases)
    of_findings = _with_ids(analysis.capture, {id for finding in analysis.findings for id in finding.requests})
    everyone = ranking.worst(held)
    return Chosen(held, np.union1d(everyone[:most], of_findings), len(np.union1d(everyone, of_findings)))


def rows(analysis: Analysis, chosen: Chosen) -> list[list[object]]:
    described, replica = ranking.describe(analysis.capture, chosen.held, chosen.shown), str(analysis.capture.path)
    return [[one.id, one.label, one.outcome, replica, one.pid, one.seconds, one.retained_bytes] for one in described]
