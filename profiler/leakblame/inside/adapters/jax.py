"""Follows JAX's arena on each GPU by reading its totals."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from .. import pools


def install(bridge: Any) -> None:
    def read(survey: bool) -> Iterator[tuple[int, int, int]]:
        backend = bridge._backends.get("cuda")  # only if it has been started
        for device in backend.local_devices() if backend else ():
            if figures := device.memory_stats():
                used = figures["bytes_in_use"]
                yield device.local_hardware_id, used, figures.get("pool_bytes", used)

    pools.follow("JAX", read)
