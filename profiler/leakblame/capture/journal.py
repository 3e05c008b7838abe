"""What the recorder saw from outside: one JSON object a line, written as it happens."""

import contextlib
import json
import math
import os
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

NAME = "journal.jsonl"
LONGEST_SHUTDOWN = 90
"""Seconds, as systemd allows. A process that is still there so long after a stop signal has survived it."""
_ALWAYS = ("full", "no-room", "held-up", "stopping", "finished")

Entry = dict[str, Any]


class Journal:
    def __init__(self, folder: Path, room: float = float("inf")) -> None:
        self._fd = os.open(folder / NAME, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
        self._room = room
        self.is_full = False
        """Its share of --max-size is spent."""
        self.error = 0
        """The errno of the last write, if it failed."""

    def write(self, type: str, **fields: object) -> None:
        """It is stamped with the present, unless `fields` has a `time`."""
        line = json.dumps({"type": type, "time": time.monotonic_ns(), **fields}, separators=(",", ":"))
        if type not in _ALWAYS:
            self._room -= len(line) + 1
            if self._room < 0:
                was_full, self.is_full = self.is_full, True
                return None if was_full else self.write("full")
        # A full disk must not end the recorder, which is the server's parent. The newline leads, so
        # that a line cut short does not spoil the next.
        try:
            os.write(self._fd, f"\n{line}".encode())
            self.error = 0
        except OSError as error:
            self.error = error.errno or 0


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(text)
    return number


def read(folder: Path) -> Iterator[Entry]:
    """Skips a line that was cut short."""
    with contextlib.suppress(FileNotFoundError), open(folder / NAME, "rb") as file:
        for line in file:
            with contextlib.suppress(ValueError, RecursionError):
                entry = json.loads(line, parse_float=_finite, parse_constant=_finite)
                if isinstance(entry, dict) and isinstance(entry.get("time"), int) and "type" in entry:
                    yield entry
