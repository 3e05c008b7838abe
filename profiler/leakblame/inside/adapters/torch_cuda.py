"""PyTorch's CUDA caches: what tensors use against what is reserved."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from .. import native, pools


def _pinned(api: Any) -> Iterator[tuple[int, int, int]]:
    figures: Any = getattr(api, "_cuda_hostMemoryStats", dict)()
    # From 2.9, what was called reserved is called allocated.
    names = (
        ("allocated_bytes", "reserved_bytes") if "reserved_bytes" in figures else ("active_bytes", "allocated_bytes")
    )
    if all(name in figures for name in names):
        yield pools.PINNED, figures[names[0]]["current"], figures[names[1]]["current"]


def install(cuda: Any) -> None:
    api = cuda.torch._C
    devices: list[int] = []

    def hides_blocks() -> bool:
        """With the other back end, each tensor is a call of the driver's."""
        return getattr(api, "_cuda_getAllocatorBackend", str)() != "cudaMallocAsync" and not native.sees_tensors()

    def read(survey: bool) -> Iterator[tuple[int, int, int]]:
        if not cuda.is_initialized():
            return
        if survey or not devices:
            devices[:] = [one for one in range(cuda.device_count()) if api._cuda_hasPrimaryContext(one)]
            yield from _pinned(api)
        for device in devices if survey or hides_blocks() else ():
            figures = api._cuda_memoryStats(device)
            yield device, figures["allocated_bytes"]["all"]["current"], figures["reserved_bytes"]["all"]["current"]

    pools.follow("PyTorch", read, hides_blocks)
