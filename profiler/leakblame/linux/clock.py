"""The clock that captures use, which is the host's monotonic clock.

A process in a time namespace sees that clock with an offset. The offset is subtracted here, as it is in
preload/core/clock.c, so that the times of all processes can be compared.
"""

import contextlib
import time
from pathlib import Path

_TICK = 10_000_000
"""The nanoseconds in one clock tick, which is the unit of times in /proc/PID/stat."""


def _offsets() -> dict[str, int]:
    with contextlib.suppress(OSError):
        lines = map(str.split, Path("/proc/self/timens_offsets").read_text().splitlines())
        return {clock: int(seconds) * 10**9 + int(nanoseconds) for clock, seconds, nanoseconds in lines}
    return {}


_OFFSETS = _offsets()


def now() -> int:
    """The host's monotonic time, in nanoseconds."""
    return time.monotonic_ns() - _OFFSETS.get("monotonic", 0)


def start_ticks(as_read: int) -> int:
    """Converts a start time from /proc/PID/stat to the host's clock. The kernel adds the reader's offset to it."""
    return as_read - _OFFSETS.get("boottime", 0) // _TICK


def is_same_start(ticks: int | None, other: int) -> bool:
    """Whether two start times are the same, to within the one tick that rounding a namespace's offset can cost."""
    return ticks is not None and abs(ticks - other) <= 1
