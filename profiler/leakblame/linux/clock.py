"""The clock that captures use, which is the host's monotonic clock.

A process in a time namespace sees that clock with an offset. The offset is subtracted here, as it is in
preload/core/clock.c, so that the times of all processes can be compared.
"""

import contextlib
import time
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

T = TypeVar("T")

_TICK = 10_000_000
"""The nanoseconds in one clock tick, which is the unit of times in /proc/PID/stat."""
_LONGEST_WAIT = 500_000
"""A reading is taken again if it waited for more nanoseconds than this, and for longer than it ran. A process can fill
about 1 MiB in that time."""
_MOST_READINGS = 3


def _offsets() -> dict[str, int]:
    with contextlib.suppress(OSError):
        lines = map(str.split, Path("/proc/self/timens_offsets").read_text().splitlines())
        return {clock: int(seconds) * 10**9 + int(nanoseconds) for clock, seconds, nanoseconds in lines}
    return {}


_OFFSETS = _offsets()


def now() -> int:
    """The host's monotonic time, in nanoseconds."""
    return time.monotonic_ns() - _OFFSETS.get("monotonic", 0)


def dated(read: Callable[[], T]) -> tuple[int, T]:
    """The time of a reading, and the reading. On a busy machine we may lose the core between the two, which would give
    old figures a new time, so then it is taken again."""
    for _ in range(_MOST_READINGS):
        began, used_before = now(), time.thread_time_ns()
        reading = read()
        used, ended = time.thread_time_ns() - used_before, now()
        if ended - began - used <= max(_LONGEST_WAIT, used):
            break
    return ended, reading


def start_ticks(as_read: int) -> int:
    """Converts a start time from /proc/PID/stat to the host's clock. The kernel adds the reader's offset to it."""
    return as_read - _OFFSETS.get("boottime", 0) // _TICK


def is_same_start(ticks: int | None, other: int) -> bool:
    """Whether two start times are the same, to within the one tick that rounding a namespace's offset can cost."""
    return ticks is not None and abs(ticks - other) <= 1
