"""Compares the requests behind a finding or a peak with others like them, by what the request log says of each."""

import itertools
from collections.abc import Collection

import numpy as np

from ...capture.format.image import Array
from ...capture.logged_fields import JoinedLog
from ...capture.model import Capture
from ..peak_evidence import ByLog
from ..stats.conditions import compare

_FAITHFUL = 0.95
"""The log's route and status stand for the capture's label and outcome if they agree this often, both ways."""
_FEW = 0.05
"""A field is left out if more of the guilty have lines that differ on it, as it is not known which line was guilty."""
_MOST_GROUPS = 20


def _alike(log: JoinedLog, is_guilty: Array, is_known: Array, is_alike: Array) -> Array:
    """The rows that the guilty are compared with, so that no condition merely repeats their label or outcome.

    The capture has these only for some rows, which are `is_known`. If the log's own route and status pick out the same
    ones of those, they are trusted for the rest.
    """
    routes, statuses = [np.ones(len(is_guilty), bool)], [np.ones(len(is_guilty), bool)]
    for field in log.fields:
        if field.is_route or field.is_status:
            (routes if field.is_route else statuses).append(np.isin(field.codes, field.codes[is_guilty]))
    for route, status in itertools.product(routes, statuses) if log.times is not None else ():
        chosen = route & status
        others, missed = (chosen & is_known & ~is_alike).sum(), (is_alike & ~chosen).sum()
        if max(others, missed) <= (1 - _FAITHFUL) * (is_alike & ~is_guilty).sum():
            return np.asarray(chosen & log.is_sampled)
    return is_alike


def _groups(log: JoinedLog, rows: Array, sizes: Array) -> tuple[tuple[str | None, float], ...]:
    if not log.grouping:
        return ()
    totals, names = np.bincount(log.grouping.codes[rows] + 1, sizes), [None, *map(str, log.grouping.values)]
    largest = np.argsort(-totals, kind="stable")[: min(np.count_nonzero(totals), _MOST_GROUPS)]
    return tuple((names[at], float(totals[at] / totals.sum())) for at in largest.tolist())


def by_log(
    capture: Capture, held: Array, labels: Collection[int], outcome: int | None = None, is_any_time: bool = False
) -> ByLog | None:
    """`held` has the guilty bytes of each of the capture's requests. None if no log is joined, or none is guilty.
    They are compared with the requests of their own time, as traffic changes, unless that could be any time."""
    if not (log := capture.joined_log) or not held.any():
        return None
    requests, is_logged = capture.requests, log.row_of >= 0

    def rows_of(is_chosen: Array) -> Array:
        return np.isin(np.arange(len(log.is_sampled)), log.row_of[is_chosen & is_logged])

    is_guilty, is_known = rows_of(held > 0), rows_of(is_logged)
    is_alike = rows_of(np.isin(requests["label"], list(labels)) & (outcome is None or requests["outcome"] == outcome))
    among = _alike(log, is_guilty, is_known, is_alike | is_guilty)
    if log.times is not None and np.isfinite(span := log.times[is_known if is_any_time else is_guilty]).any():
        among = among & (log.times >= np.nanmin(span)) & (log.times <= np.nanmax(span))
    fields = [
        one
        for one in log.fields
        if one.is_disputed is None or one.is_disputed[is_guilty].sum() <= _FEW * is_guilty.sum()
    ]
    found = compare(fields, is_guilty, among | is_guilty, log.times)
    groups = _groups(log, log.row_of[is_logged], held[is_logged]) if found.guilty else ()
    return ByLog(found, log.grouping and log.grouping.name, groups)
