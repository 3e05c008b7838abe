"""Which requests hold a set of rows, and which stack stands for it."""

import numpy as np

from ...capture.format.image import Array
from ...capture.stacks import Frame
from .blame import shown, site_of
from .lifetimes import Lifetimes


def bytes_by_request(lifetimes: Lifetimes, rows: Array) -> Array:
    """For each of the capture's requests, the bytes that it is known to hold among `rows`.

    Real sizes are used, as a sample's weight stands for other requests' blocks too. A row from a shared step is divided
    among the step's requests by how likely each is to have made it.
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
    """The stack that stands for these rows, and its site.

    The stack is the heaviest one up to the site, and goes on inwards only as far as half of the weight agrees. If
    `ends_at` gives a chain of callers, the stack stops at that chain's last frame.
    """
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
