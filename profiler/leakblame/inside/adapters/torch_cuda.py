"""PyTorch's CUDA caches: what tensors use against what is reserved. CUDA is never initialized from here."""

from __future__ import annotations

import time
from typing import Any

from .. import native

_TENSORS, _GAUGE, _PINNED = 10, 9, 255
_SHARE_OF_TIME = 0.01
_MOST_CREDIT = 0.2


class _Reader:
    """Reads when a request ends, unless reading has taken more than its share of the time."""

    def __init__(self, cuda: Any) -> None:
        self._cuda, self._api = cuda, cuda.torch._C
        self._devices: list[int] = []
        self._credit, self._read_at, self._surveyed_at = _MOST_CREDIT, 0.0, 0.0
        self._was_quiet = False

    def __call__(self, handle: int) -> None:
        if not self._cuda.is_initialized():
            return
        now, quiet = time.monotonic(), not native.in_flight()
        credit = min(self._credit + (now - self._read_at) * _SHARE_OF_TIME, _MOST_CREDIT)
        # A change is this request's only if no other has run since the last reading.
        owner, self._was_quiet = handle if quiet and self._was_quiet else 0, quiet and credit > 0
        if credit <= 0 or (not quiet and now - self._read_at < 0.02):
            return
        survey = now - self._surveyed_at > 0.25
        if survey:
            self._surveyed_at = now
            self._devices = [one for one in range(self._cuda.device_count()) if self._api._cuda_hasPrimaryContext(one)]
            self._note_pinned()
        for device in self._devices:
            figures = self._api._cuda_memoryStats(device)
            used, reserved = (figures[name]["all"]["current"] for name in ("allocated_bytes", "reserved_bytes"))
            native.gauge(_TENSORS, device, used, owner, f"tensors on GPU {device}", "PyTorch", 0)
            if survey:
                native.event(_GAUGE, device, used, reserved)
        self._read_at = time.monotonic()
        self._credit = credit - (self._read_at - now)

    def _note_pinned(self) -> None:
        figures: Any = getattr(self._api, "_cuda_hostMemoryStats", dict)()
        # From 2.9, what was called reserved is called allocated.
        names = (
            ("allocated_bytes", "reserved_bytes")
            if "reserved_bytes" in figures
            else ("active_bytes", "allocated_bytes")
        )
        if all(name in figures for name in names):
            native.event(_GAUGE, _PINNED, *(figures[name]["current"] for name in names))


def install(module: Any) -> None:
    native.observe_requests(_Reader(module))
