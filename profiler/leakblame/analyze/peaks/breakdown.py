"""Groups the blocks that were live at one moment by request and by line."""

from collections import defaultdict
from math import inf

import numpy as np

from ...capture.format.image import Array
from ...capture.model import Capture
from ..peak_evidence import AtSite, ByRequest, InLibrary
from ..tables import blame
from ..tables.lifetimes import Lifetimes

_MOST_REQUESTS, _MOST_SITES, _MOST_STACKS = 100, 20, 200
_NEARLY_ALL = 0.9
_LARGE = 1 << 20
"""Rows that are smaller on average are mostly samples of many small blocks, and their number says little."""


def request_shares(capture: Capture, live: Array) -> tuple[Array, Array, Array]:
    """Deals the records of requests in flight out to those requests, a step's in even shares. Returns three arrays:
    the index of a record, a request that has a share of it, and that share."""
    named = live["is_in_flight"] & ~live["is_of_several"]
    own, shared = np.flatnonzero(named & (live["step"] == 0)), np.flatnonzero(named & (live["step"] > 0))
    places, members = capture.steps.members_of(live["step"][shared])
    shares = 1 / capture.steps.table["count"][live["step"][shared[places]]]
    return (
        np.concatenate([own, shared[places]]),
        np.concatenate([live["request"][own], members["request"]]),
        np.concatenate([np.ones(len(own)), shares]),
    )


def by_request(lifetimes: Lifetimes, live: Array) -> tuple[tuple[ByRequest, ...], float]:
    """The requests in flight by their bytes, and the most extra bytes that one had."""
    capture, sites = lifetimes.capture, lifetimes.blame.sites
    records, requests, shares = request_shares(capture, live)
    if any(one.continues_requests for one in capture.processes):
        # A request that goes on in another process has a record in each.
        ids = capture.requests["id"][requests]
        _, first, same = np.unique(ids, return_index=True, return_inverse=True)
        requests = np.where(ids == b"", requests, requests[first[same]])
    sizes, found = live["bytes"][records] * shares, []
    totals = np.bincount(requests, sizes)
    for index in np.argsort(-totals, kind="stable")[: min(np.count_nonzero(totals), _MOST_REQUESTS)].tolist():
        mine, request = requests == index, capture.requests[index]
        at_sites = np.bincount(live["site"][records[mine]], sizes[mine])
        found.append(
            ByRequest(
                id=capture.request_id(index),
                label=capture.labels[request["label"]] if request["label"] >= 0 else None,
                pid=capture.processes[request["process"]].pid,
                bytes=float(totals[index]),
                site=sites[at_sites.argmax()] if at_sites.argmax() else None,
                site_bytes=float(at_sites.max()),
                has_ended=bool(request["ended"] < inf),
                is_shared=bool(sizes[mine & (shares < 1)].sum() > totals[index] / 2),
            )
        )
    return tuple(found), float(np.bincount(requests, live["extra"][records] * shares).max(initial=0))


def _blocks(capture: Capture, live: Array) -> int | None:
    """The number of large blocks, if those have nearly all of the extra bytes."""
    large = live[live["extra"] >= max(_LARGE, 2 * capture.manifest.interval) * live["rows"]]
    return int(large["rows"].sum()) if large["extra"].sum() > _NEARLY_ALL * live["extra"].sum() else None


def _inside(lifetimes: Lifetimes, live: Array) -> tuple[InLibrary, ...]:
    """One call into a library may take memory in several places, and which of them is needless is the question."""
    stacks, inverse = np.unique(live["stack"], return_inverse=True)
    totals, by_line = np.bincount(inverse, live["extra"]), defaultdict(list)
    for stack in stacks[np.argsort(-totals)[: min(np.count_nonzero(totals), _MOST_STACKS)]].tolist():
        if line := blame.last_line_of_the_library(lifetimes.capture.stacks.path(stack)):
            by_line[line].append(stack)
    taken = {line: live[np.isin(live["stack"], own)] for line, own in by_line.items()}
    found = (InLibrary(line, float(own["extra"].sum()), _blocks(lifetimes.capture, own)) for line, own in taken.items())
    return tuple(sorted(found, key=lambda one: -one.bytes)[:_MOST_SITES])


def by_site(lifetimes: Lifetimes, live: Array) -> tuple[AtSite, ...]:
    totals, extras = (np.bincount(live["site"], live[name]) for name in ("bytes", "extra"))
    chosen = np.union1d(*(np.argsort(-one)[: min(np.count_nonzero(one), _MOST_SITES)] for one in (totals, extras)))
    found = []
    for site in sorted(chosen.tolist(), key=lambda site: -totals[site]):
        mine = live[live["site"] == site]
        stack = np.bincount(mine["stack"], mine["extra" if extras[site] else "bytes"]).argmax()
        frames = tuple(blame.shown(lifetimes.capture.stacks.path(int(stack))))
        frame = lifetimes.blame.sites[site] if site else None
        found.append(AtSite(frame, float(totals[site]), float(extras[site]), frames))
        if extras[site] == extras.max():
            found[-1] = found[-1]._replace(blocks=_blocks(lifetimes.capture, mine), inside=_inside(lifetimes, mine))
    return tuple(found)
