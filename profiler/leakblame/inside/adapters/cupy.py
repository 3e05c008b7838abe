"""Follows CuPy's default memory pool by reading its totals.
CuPy's own hooks are per thread, so they would miss frees."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from .. import native, pools


def install(cupy: Any) -> None:
    def read(survey: bool) -> Iterator[tuple[int, int, int]]:
        if native.gpu_bytes():  # asking for the device would otherwise start CUDA
            pool = cupy.get_default_memory_pool()
            if reserved := pool.total_bytes():
                yield cupy.cuda.runtime.getDevice(), pool.used_bytes(), reserved

    pools.follow("CuPy", read)
