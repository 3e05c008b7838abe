"""Blames a shared memory segment on the process that keeps it, where that is not the process that created it."""

import numpy as np

from ..format.image import Array
from ..format.layout import Event, Kind
from ..heap_walks import NAMED_ROOTS, HeapWalk
from ..model import Capture

_MOST_IN_A_WALK = 8192
_LEAST_SEGMENTS = 8
"""A process must hold at least this many segments from one stack to count as their keeper. Fewer are likely to be a
region that two processes share on purpose."""


def _inodes_held(walk: HeapWalk) -> Array:
    segments = walk.held[(walk.held["kind"] == Kind.SHM) & (walk.held["round"] == 0)]
    roots = [walk.hops[walk.lineage(hop)[0]].shape for hop in segments["hop"].tolist()]
    return np.asarray(segments["key"][np.isin(roots, NAMED_ROOTS)])


def _give_to(capture: Capture, keeper: int, rows: Array, inodes: Array) -> None:
    events = capture.events
    mapped = np.sort(events[(events["type"] == Event.SHM_MAPPED) & (events["process"] == keeper)], order="time")
    for segment in capture.rows["address"][rows].tolist():
        capture.segments[segment].keeper = keeper
    # If only the creator knows the requests, keep its line and requests, which say more than the keeper's mmap call.
    if (capture.rows["request"][rows] >= 0).mean() > 0.5 and not (mapped["request"] >= 0).any():
        return
    first = {inode: at for at, inode in reversed(list(enumerate(mapped["b"].tolist())))}
    for row, inode in zip(rows.tolist(), inodes.tolist(), strict=True):
        if inode in first:
            event, one = mapped[first[inode]], capture.rows[row]
            one["process"], one["stack"], one["request"] = keeper, event["stack"], event["request"]
            one["step"] = event["step"]
            one["born"] = min(max(event["time"], one["born"]), one["died"])


def settle(capture: Capture) -> None:
    rows = np.flatnonzero(capture.rows["kind"] == Kind.SHM)
    if not len(rows):
        return
    inodes = np.array([segment.inode for segment in capture.segments], np.uint64)[capture.rows["address"][rows]]
    makers, stacks = capture.rows["process"][rows], capture.rows["stack"][rows]
    born, died = capture.rows["born"][rows], capture.rows["died"][rows]
    held = [(walk, _inodes_held(walk)) for walk in sorted(capture.walks, key=lambda walk: walk.time)]
    kept_by_maker = np.zeros(len(rows), bool)
    for walk, own in held:
        kept_by_maker |= (makers == walk.process) & np.isin(inodes, own)
    settled: set[tuple[int, int]] = set()
    for walk, own in held:
        is_kept = np.isin(inodes, own) & (makers != walk.process)
        for stack in set(stacks[is_kept].tolist()) - {one for keeper, one in settled if keeper == walk.process}:
            alike = (stacks == stack) & (makers != walk.process)
            kept = len(np.unique(inodes[is_kept & alike]))
            there = len(np.unique(inodes[alike & (born <= walk.time) & (died > walk.time)]))
            is_most = kept >= min(there, _MOST_IN_A_WALK) / 3
            if kept >= _LEAST_SEGMENTS and is_most and (kept_by_maker & alike).sum() < kept / 2:
                _give_to(capture, walk.process, rows[alike], inodes[alike])
                settled.add((walk.process, stack))
