"""Finds the rows that are expansions of a pool: Triton's regions, and libraries' pools of GPU and pinned memory."""

import re

import numpy as np

from ...capture.format.image import Array
from ...capture.format.layout import Event, Kind
from ...capture.model import Capture

_GPU_POOLS = [re.compile(pattern) for pattern in (r"libc10_cuda", r"/cupy/cuda/memory\.", r"xla_cuda|/jaxlib/")]
"""Patterns for the GPU pools' libraries, by the pools' numbers in the capture: PyTorch's, CuPy's and JAX's."""
_PINNED_POOLS = re.compile(r"libtorch_cuda|/cupy/cuda/pinned_memory\.")
_INNERMOST = 8
"""A row is a pool's if the pool's library is among this many innermost frames."""
_SLACK = 1.25
"""A library's rows are all taken for its pool's while they sum to at most this many times what the pool reports."""


def _made_in(capture: Capture, stacks: Array, library: re.Pattern[str]) -> Array:
    inside = [
        stack
        for stack in np.unique(stacks).tolist()
        if any(library.search(frame.module) for frame in capture.stacks.path(stack)[-_INNERMOST:])
    ]
    return np.isin(stacks, inside)


def _segments(capture: Capture, rows: Array, pool: int) -> Array:
    """A mask of the rows that are expansions of one GPU pool, in the processes where the use inside it is recorded."""
    is_inside = (rows["kind"] == Kind.TENSORS) & (rows["address"] >> 8 == pool)
    caches, gauges = (capture.events[capture.events["type"] == type] for type in (Event.CACHE, Event.GAUGE))
    gauges = gauges[gauges["a"] >> 8 == pool]
    seen = np.union1d(rows["process"][is_inside], gauges["process"] if pool else caches["process"])
    found = (rows["kind"] == Kind.DEVICE) & np.isin(rows["process"], seen)
    found[found] = _made_in(capture, rows["stack"][found], _GPU_POOLS[pool])
    # The same library may also serve a pool that the user made, which the readings do not cover.
    for process in seen.tolist() if pool else ():
        mine, readings = found & (rows["process"] == process), gauges[gauges["process"] == process]
        held = (
            mine & (rows["born"] <= readings["time"].max(initial=0)) & (rows["died"] > readings["time"].max(initial=0))
        )
        reserved = sum(readings["c"][readings["a"] == key].max() for key in np.unique(readings["a"]))
        found[mine] = rows["size"][held].sum() <= _SLACK * reserved
    return np.asarray(found)


def pool_expansions(capture: Capture) -> Array:
    """A mask of the capture's rows that are expansions of a pool whose inside is recorded. They are not judged, as the
    blocks inside say more, and the request that triggered an expansion may not be the one that leaks."""
    expansions, special = np.zeros(len(capture.rows), bool), np.flatnonzero(capture.rows["kind"] >= Kind.DEVICE)
    rows = capture.rows[special]
    watched = set(rows["address"][rows["kind"] == Kind.SHM_POOL].tolist())
    regions = [at for at, segment in enumerate(capture.segments) if segment.inode in watched]
    expansions[special[(rows["kind"] == Kind.SHM) & np.isin(rows["address"], regions)]] = True
    for pool in range(len(_GPU_POOLS)):
        expansions[special[_segments(capture, rows, pool)]] = True
    return expansions


def pinned_expansions(capture: Capture, kinds: Array, stacks: Array) -> Array:
    """A mask of the rows that are expansions of a pool of pinned memory. The blocks inside these are not recorded."""
    found = kinds == Kind.PINNED
    found[found] = _made_in(capture, stacks[found], _PINNED_POOLS)
    return np.asarray(found)
