"""Follows PyTorch's CUDA caches: how much tensors use, and how much is reserved."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from .. import native, pools


def _pinned(api: Any) -> Iterator[tuple[int, int, int]]:
    figures: Any = getattr(api, "_cuda_hostMemoryStats", dict)()
    # From PyTorch 2.9, "reserved" is called "allocated", and "allocated" is called "active".
    names = (
        ("allocated_bytes", "reserved_bytes") if "reserved_bytes" in figures else ("active_bytes", "allocated_bytes")
    )
    if all(name in figures for name in names):
        yield pools.PINNED, figures[names[0]]["current"], figures[names[1]]["current"]


def install(cuda: Any) -> None:
    api = cuda.torch._C
    devices: list[int] = []

    def hides_blocks() -> bool:
        """Whether the shim cannot see single tensors. Under cudaMallocAsync it can, as each is a driver call."""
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
