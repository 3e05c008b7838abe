"""What the recorder saw from outside: one JSON object a line, written as it happens."""

import contextlib
import json
import math
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, BinaryIO

from ...linux import clock

NAME = "journal.jsonl"
LONGEST_SHUTDOWN = 90
"""The most seconds that a shutdown is expected to take, which is what systemd allows by default. A process that is
still there this long after a stop signal is taken to have ignored it."""
_ALWAYS = ("full", "no-room", "held-up", "stopping", "server-ended", "left-behind", "finished")
_TAIL_BYTES = 1 << 18

Entry = dict[str, Any]


def _line(entry: Entry) -> bytes:
    """An entry as a line of JSON. The newline leads, so that a line cut short does not spoil the next."""
    return b"\n" + json.dumps(entry, separators=(",", ":")).encode()


class Journal:
    def __init__(self, folder: Path, room: float = float("inf")) -> None:
        self._folder = folder.absolute()
        self._fd = os.open(folder / NAME, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
        self._room = room
        self.is_full = False
        """Whether the journal has used up its share of --max-size."""
        self.error = 0
        """The errno of the last write, if it failed."""

    def write(self, type: str, **fields: object) -> None:
        """Appends an entry, if there is room. It is stamped with the present, unless `fields` has a `time`."""
        line = _line({"type": type, "time": clock.now(), **fields})
        if type not in _ALWAYS:
            self._room -= len(line)
            if self._room < 0:
                was_full, self.is_full = self.is_full, True
                return None if was_full else self.write("full")
        # A full disk must not end the recorder, which is the server's parent.
        try:
            os.write(self._fd, line)
            self.error = 0
        except OSError as error:
            self.error = error.errno or 0

    def close(self) -> None:
        os.close(self._fd)

    def size(self) -> int:
        return os.fstat(self._fd).st_size

    def replace_with(self, entries: Iterable[Entry]) -> None:
        """Replaces the journal's content with these entries, whole or not at all. Nothing else may write meanwhile."""
        partial, size_before = self._folder / f".{NAME}", self.size()
        fd = os.open(partial, os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_APPEND, 0o600)
        try:
            with open(fd, "ab", closefd=False) as file:
                file.writelines(map(_line, entries))
            partial.replace(self._folder / NAME)
            os.dup2(fd, self._fd, inheritable=False)
        finally:
            os.close(fd)
            partial.unlink(missing_ok=True)
        self._room += size_before - self.size()


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(text)
    return number


_DECODER = json.JSONDecoder(parse_float=_finite, parse_constant=_finite)


def entries(file: BinaryIO) -> Iterator[Entry]:
    """Yields the file's entries, skipping any line that was cut short or is not a valid entry."""
    for line in file:
        with contextlib.suppress(ValueError, RecursionError):
            entry = _DECODER.decode(line.decode())
            if isinstance(entry, dict) and isinstance(entry.get("time"), int) and "type" in entry:
                yield entry


def read(folder: Path) -> Iterator[Entry]:
    with contextlib.suppress(FileNotFoundError), open(folder / NAME, "rb") as file:
        yield from entries(file)


def last_entry(folder: Path) -> Entry | None:
    with contextlib.suppress(FileNotFoundError), open(folder / NAME, "rb") as file:
        file.seek(max(os.fstat(file.fileno()).st_size - _TAIL_BYTES, 0))
        return max(entries(file), key=lambda entry: entry["time"], default=None)
    return None
