"""`retention` in PyTorch's CUDA caches."""

from collections.abc import Iterator

import numpy as np

from ...capture.format.layout import Event
from ...capture.model import Capture
from ...sizes import MIB
from ..evidence import TorchCache
from ..finding import Amount, Finding

_LEAST_CACHED = 64 * MIB
"""The least growth in a cache's unused bytes that is reported. Keeping some is what the cache is for."""
_PINNED = 255  # in place of a device
_LEAST_CACHED_SHARE = 0.25
"""The growth must also be this share of all that the cache has reserved."""


def find_cached_blocks(capture: Capture) -> Iterator[Finding]:
    """A finding for each of PyTorch's caches whose unused part has grown by much since its first requests."""
    gauges = capture.events[(capture.events["type"] == Event.GAUGE) & (capture.events["a"] <= _PINNED)]
    for index, device in sorted(set(gauges[["process", "a"]].tolist())):
        mine = np.sort(gauges[(gauges["process"] == index) & (gauges["a"] == device)], order="time")
        used, reserved = int(mine["b"][-1]), int(mine["c"][-1])
        idle = reserved - used
        if idle - int(mine["c"][0] - mine["b"][0]) >= max(_LEAST_CACHED, _LEAST_CACHED_SHARE * reserved):
            yield Finding(
                verdict="retention",
                reason="cached",
                evidence=TorchCache(device=None if device == _PINNED else device, used=used, reserved=reserved),
                kind="pinned" if device == _PINNED else "device",
                pids=(capture.processes[index].pid,),
                amount=Amount.exactly(idle),
            )
