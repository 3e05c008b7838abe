"""Which requests hold a set of rows, and which stack stands for it."""

import numpy as np

from ...capture.format.image import Array
from ...capture.stacks import Frame
from .blame import shown, site_of
from .lifetimes import Lifetimes


def bytes_by_request(lifetimes: Lifetimes, rows: Array) -> Array:
    """For each of the capture's requests, the real size of its rows: what it is known to hold.

    A sample's weight stands for other requests' blocks too. Of a shared step's row, it gets its likely share.
    """
    requests = lifetimes.capture.requests
    rows = rows[lifetimes.request[rows] >= 0]
    size = lifetimes.size[rows] - lifetimes.untouched[rows]
    is_shared = lifetimes.step[rows] > 0
    held = np.bincount(lifetimes.request[rows], size * ~is_shared, len(requests))
    if not is_shared.any():
        return np.asarray(held)
    return np.asarray(held + lifetimes.shared.bytes_by_request(lifetimes.index[rows[is_shared]], size[is_shared]))


def typical_stack(lifetimes: Lifetimes, rows: Array, ends_at: int | None = None) -> tuple[list[Frame], Frame | None]:
    """The stack that stands for these rows, and its site. It is the heaviest, followed inwards past its site only as
    far as half of its weight agrees. With `ends_at`, a chain of callers, it stops there."""
    blame, stacks = lifetimes.blame, lifetimes.capture.stacks
    weight = lifetimes.weight[rows] + 1e-9
    chains = blame.chain_of[lifetimes.stack[rows]]
    sites = blame.site_of[lifetimes.stack[rows]]
    chain = int(np.bincount(chains, weight * (sites == np.bincount(sites, weight).argmax())).argmax())
    nodes, inverse = np.unique(lifetimes.stack[rows[chains == chain]], return_inverse=True)
    totals = np.bincount(inverse, weight[chains == chain])
    heaviest = np.argsort(-totals)[:500]
    site = blame.chains.frames[ends_at or chain] if ends_at or chain else None
    paths = [(shown(stacks.path(int(nodes[at]))), float(totals[at])) for at in heaviest]

    def after_site(frames: list[Frame]) -> int:
        return len(frames) - frames[::-1].index(site) if site in frames else 0

    frames = paths[0][0][: after_site(paths[0][0])]
    tails = [] if ends_at else [(path[after_site(path) :], total) for path, total in paths]
    half = sum(total for _, total in tails) / 2
    while tails:
        votes: dict[Frame, float] = {}
        for tail, total in tails:
            if tail:
                votes[tail[0]] = votes.get(tail[0], 0) + total
        if not votes or max(votes.values()) < half:
            break
        frames.append(max(votes, key=votes.__getitem__))
        tails = [(tail[1:], total) for tail, total in tails if tail[:1] == frames[-1:]]
    return frames, site or site_of(frames)
