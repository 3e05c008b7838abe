"""The capture's clock, which is the host's. A time namespace adds offsets to it, and these are taken off again, as in
preload/core/clock.c."""

import contextlib
import time
from pathlib import Path

_TICK = 10_000_000


def _offsets() -> dict[str, int]:
    with contextlib.suppress(OSError):
        lines = map(str.split, Path("/proc/self/timens_offsets").read_text().splitlines())
        return {clock: int(seconds) * 10**9 + int(nanoseconds) for clock, seconds, nanoseconds in lines}
    return {}


_OFFSETS = _offsets()


def now() -> int:
    """In nanoseconds."""
    return time.monotonic_ns() - _OFFSETS.get("monotonic", 0)


def start_ticks(as_read: int) -> int:
    """A process's start, from the figure in /proc/PID/stat, which has its reader's offset."""
    return as_read - _OFFSETS.get("boottime", 0) // _TICK


def is_same_start(ticks: int | None, other: int) -> bool:
    """Two readers' figures may differ by a tick, where an offset is no whole number of them."""
    return ticks is not None and abs(ticks - other) <= 1
