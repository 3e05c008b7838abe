"""Which of a peak's bytes were beyond the usual level, and what kind of peak they make it."""

from math import inf
from typing import NamedTuple

import numpy as np

from ...capture.format.image import Array
from ..peak_evidence import Cause
from ..stats.grouping import groups

_MOST = 0.5
"""A cause accounts for at least this share of the extra bytes."""
_ONE_REQUEST = 0.6
"""One request is the cause if it has this share of what all in flight have. Two alike have half each."""
_LEAST_QUEUED = 8
"""The fewest blocks, or answered requests, that make a backlog."""
_SHORTEST_DRAIN = 0.1
"""The blocks of a backlog live on for this many seconds after the peak, on average."""
_DRAIN_SHARE = 1 / 3
"""Outside requests they also live on for this share of their age. A list is freed faster than that."""
_GRADUAL = 0.3
"""The least variation in when they are freed, as a share of the mean. An even drain has 0.58."""
_LOAD_AGES, _LOAD_SECONDS, _LONGEST_LOAD = 4, 2, 300
"""What a load keeps was made within this many times the age of its temporary copy, and this many seconds."""
_MOST_KEPT = 4
"""Next to more than this many times as much that is kept, the extra bytes are no second copy."""


class Explanation(NamedTuple):
    cause: Cause | None
    bytes: float = 0.0
    kept: float = 0.0
    helpers: int = 0


def mark_extra(live: Array, usual_by_site: Array, is_unusual: Array, is_passing: Array) -> None:
    """Fills in `extra`. What `is_passing` with its request is all extra. Of the rest it is what each site has above its
    usual bytes, which is dealt to those of its records that are `is_unusual`, the first to be freed first. So a cache
    that only turns over has none, and a reload has the old copy."""
    live["extra"] = live["bytes"] * is_passing
    above = np.maximum(np.bincount(live["site"], live["bytes"] - live["extra"], len(usual_by_site)) - usual_by_site, 0)
    # Without a stack there is no telling what is usual.
    places = np.flatnonzero(is_unusual & ~is_passing & ((live["stack"] > 0) | live["is_in_flight"]))
    places = places[np.lexsort((live["age"][places], live["life_left"][places], live["site"][places]))]
    sizes, sites = live["bytes"][places], live["site"][places]
    before = np.cumsum(sizes) - sizes
    before -= before[np.searchsorted(sites, sites)]
    live["extra"][places] = np.clip(above[sites] - before, 0, sizes)


def _mean(records: Array, values: Array) -> float:
    return float(np.average(values, weights=records["extra"]))


def _is_a_backlog(queued: Array) -> bool:
    """`queued` has the extra records of one site in one process."""
    is_of_requests = _mean(queued, queued["request"] >= 0) > _MOST
    if _mean(queued, queued["life_left"] == inf) > _MOST:  # it never drained, as the process was killed
        return is_of_requests and len(np.unique(queued["request"])) >= _LEAST_QUEUED
    queued = queued[queued["life_left"] < inf]
    left = _mean(queued, queued["life_left"])
    variation = np.sqrt(_mean(queued, (queued["life_left"] - left) ** 2 + queued["spread"] ** 2 / 3))
    is_slow = left >= max(_SHORTEST_DRAIN, 0 if is_of_requests else _DRAIN_SHARE * _mean(queued, queued["age"]))
    # Two huge blocks among many small ones count as about two.
    blocks = queued["extra"].sum() ** 2 / (queued["extra"] ** 2 / np.maximum(queued["rows"], 1)).sum()
    return bool(blocks > _LEAST_QUEUED - 1 and is_slow and variation >= _GRADUAL * left)


def _backlog(extra: Array) -> float:
    keys = extra["process"].astype(np.int64) << 32 | extra["site"]
    places = np.arange(len(extra))
    sums = np.bincount(inverse := np.unique(keys, return_inverse=True)[1], extra["extra"])
    places = places[sums[inverse] >= sums.sum() / 100]
    return sum(extra["extra"][one].sum() for one in groups(keys[places], places) if _is_a_backlog(extra[one]))


def _loaded(live: Array, extra: Array, importing: Array) -> float:
    """The bytes that were loaded beside the extra ones and kept, if they look like the other copy. Else 0."""
    size, age = extra["extra"].sum(), _mean(extra, extra["age"])
    kept = live["bytes"] - live["extra"]
    if _mean(extra, extra["life_left"] == inf) > _MOST:
        # It ran out of memory, so only a line that makes again what it holds already shows a load.
        old, new = (np.bincount(live["site"], one) for one in (kept, live["extra"]))
        is_again = (old >= _MOST * new) & (new > 0)
        return float(old[is_again].sum()) if new[is_again].sum() >= _MOST * size else 0.0
    kept *= ~importing[live["stack"]] | (_mean(extra, importing[extra["stack"]]) > _MOST)
    if (newer := kept[live["age"] <= age / 2].sum()) >= _MOST * size:
        return float(newer)
    beside = kept[live["age"] <= _LOAD_AGES * age + _LOAD_SECONDS].sum()
    return float(beside) if age < _LONGEST_LOAD and _MOST * size <= beside <= _MOST_KEPT * size else 0.0


def explain(live: Array, largest_request: float, importing: Array) -> Explanation:
    """`largest_request` is the most extra bytes that one request had. `importing` says of each stack whether it is in
    an import."""
    whole = live["extra"].sum()
    if whole <= 0:
        return Explanation(None)
    in_flight, others = live[live["is_in_flight"]], live[~live["is_in_flight"] & (live["extra"] > 0)]
    if (by_requests := in_flight["extra"].sum()) >= _MOST * whole:
        kept = in_flight["bytes"].sum() - by_requests
        if kept >= _MOST * by_requests:
            return Explanation("load", by_requests, kept)
        if largest_request >= _ONE_REQUEST * by_requests:
            return Explanation("request", largest_request)
        return Explanation("concurrency", by_requests)
    rest = whole - by_requests
    if (queued := _backlog(others[~others["is_garbage"]])) >= _MOST * rest:
        return Explanation("backlog", queued)
    if kept := _loaded(live, others, importing):
        return Explanation("load", rest, kept)
    if (garbage := others["extra"][others["is_garbage"]].sum()) >= _MOST * rest:
        return Explanation("garbage", garbage)
    return Explanation("job", rest)
