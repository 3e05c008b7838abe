"""The part of a run that the rise is measured over: from when serving began to just before shutdown freed anything."""

from math import inf
from typing import NamedTuple

import numpy as np

from ...capture.format.image import Array
from ..tables.lifetimes import Lifetimes
from .entries import Ledger

_LOADING_SHARE = 1 / 3
"""Where no request shows it, start-up is taken to be over within this share of the run."""
_PAUSE = 0.5
"""Imports that go on past that still count, until there has been none for this many seconds."""
_NEARLY_ALL = 0.98
"""Loading is over once this share of its bytes is there. The rest may be imported lazily, much later."""
_NEAR_THE_END = 0.1
"""A process that ends within this last share of serving is part of the shutdown. One that ends sooner was replaced."""


class Span(NamedTuple):
    start: float
    end: float


def _when_loaded(lifetimes: Lifetimes, rows: Array) -> float:
    """When nearly all that these rows keep was there, or 0."""
    rows = rows[lifetimes.survives[rows]]
    rows = rows[np.argsort(lifetimes.born[rows])]
    total = np.cumsum(lifetimes.weight[rows])
    return float(lifetimes.born[rows[np.searchsorted(total, _NEARLY_ALL * total[-1])]]) if len(rows) else 0.0


def _first_workers_ready(lifetimes: Lifetimes, end: float) -> float:
    """The first request, or a little later if other workers were still loading then."""
    serving, first = lifetimes.serving, lifetimes.serving.tree_first
    is_a_first_worker = np.isfinite(serving.first) & (serving.started <= first)
    is_loading = is_a_first_worker[lifetimes.process] & (lifetimes.born <= serving.ready[lifetimes.process])
    ready = _when_loaded(lifetimes, np.flatnonzero(is_loading))
    return float(np.clip(ready, first, max(first + _LOADING_SHARE * (end - first), first)))


def _end_of_loading(lifetimes: Lifetimes, loaded: list[Array], end: float) -> float:
    """When a program with no requests had imported its libraries, loaded what it keeps and started its workers."""
    capture = lifetimes.capture
    latest = capture.since + _LOADING_SHARE * (end - capture.since)
    imported = np.flatnonzero(lifetimes.blame.importing[lifetimes.stack])
    times = np.append(np.sort(lifetimes.born[imported]), inf)
    pauses = np.flatnonzero((np.diff(times, prepend=0) > _PAUSE) & (times > latest))
    imported = imported[lifetimes.born[imported] < times[pauses[0]]]
    rows = np.concatenate(
        [imported, *(one for one in loaded if np.quantile(lifetimes.born[one], _NEARLY_ALL) <= latest)]
    )
    last_start = lifetimes.serving.started[lifetimes.serving.end >= end].max(initial=0)
    return max(_when_loaded(lifetimes, rows), float(last_start) if last_start <= latest else 0, capture.since)


def serving_span(lifetimes: Lifetimes, ledger: Ledger, loaded: list[Array]) -> Span | None:
    """`loaded` has the rows of each line that was allocated once. None if memory was not sampled in that time."""
    serving, watched = lifetimes.serving, lifetimes.capture.watched
    has_requests = serving.tree_first < serving.tree_end
    first, last = (
        (serving.tree_first, max(serving.tree_last, serving.tree_first)) if has_requests else (0, serving.tree_end)
    )
    is_there = serving.lasting & (serving.end >= last - _NEAR_THE_END * (last - first))
    is_there &= (
        np.isfinite(serving.first) if np.isfinite(serving.first[is_there]).any() else serving.started <= last / 2
    )
    is_there &= ~np.array([one.replaced_by_exec for one in lifetimes.capture.processes], bool)
    intact = np.minimum(serving.intact, np.where(serving.holding < serving.stop, serving.holding, inf))
    end = float(intact[is_there].min(initial=serving.tree_end))
    if watched.stopping < inf and ledger.last and end >= watched.stopping:
        end = max(end, ledger.last.time)  # the ledger has checked that shutdown had freed little by then
    times = watched.samples["time"]
    end = float(times[times <= end].max(initial=-inf))
    start = _first_workers_ready(lifetimes, end) if has_requests else _end_of_loading(lifetimes, loaded, end)
    start = max(start, float(times.min(initial=inf)))
    return Span(start, end) if start < end else None
