"""Says on stderr, as it happens, that something is not being recorded."""

import contextlib
import os
import time

from ..capture.header import Header, cause_of_gap
from ..text import printable

_QUIET_SECONDS = 60
_SURELY_SAMPLED = 8 << 20


class Announcer:
    def __init__(self) -> None:
        self._said_at: dict[str, float] = {}
        self._first_resident: dict[int, float] = {}
        self._gaps: dict[int, bool] = {}
        """The PIDs that are in a gap, and whether that was said."""

    def say(self, text: str, topic: str = "", again_after: float = float("inf")) -> bool:
        """Once for each topic, unless `again_after` seconds have passed. This shares the server's log."""
        topic, now = topic or text, time.monotonic()
        if topic in self._said_at and now < self._said_at[topic] + again_after:
            return False
        self._said_at[topic] = now
        with contextlib.suppress(OSError):
            os.write(2, f"leakblame: {printable(text)}\n".encode())
        return True

    def stopped(self, what: str, cause: str, topic: str = "") -> bool:
        """Many workers that stop for one cause get one line."""
        text = f"recording of {what} has stopped, as {cause}. The server runs on."
        return self.say(text, topic or cause, _QUIET_SECONDS)

    def follow(self, pid: int, name: str, header: Header) -> None:
        if header.gap_since and header.growth_error and pid not in self._gaps:
            self._gaps[pid] = self.stopped(f"{name} ({pid})", cause_of_gap(header.growth_error))
        elif not header.gap_since and self._gaps.pop(pid, False):
            self.say(f"recording of {name} ({pid}) has resumed.", "resumed", again_after=0)

    def follow_without_file(self, pid: int, name: str, resident: int) -> None:
        """A forked child makes its file at its first sample. One that grows without has been unable to."""
        if resident > self._first_resident.setdefault(pid, resident) + _SURELY_SAMPLED:
            self.say(
                f"{name} ({pid}) is growing, and could not make its file. The server runs on.",
                "no file",
                _QUIET_SECONDS,
            )
            self._first_resident[pid] = float("inf")

    def forget(self, pid: int) -> None:
        self._first_resident.pop(pid, None)
        self._gaps.pop(pid, None)
