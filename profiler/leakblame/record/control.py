"""The control file, through which the recorder sets limits for all of a capture's shims.

It holds the disk space that they may still use (the room), the lease of an attach, and the limits of --rolling. Its
layout is struct lb_control in preload/core/format.h.
"""

import mmap
import os
import threading

from ..capture.format import layout
from ..capture.format.folder import PROCESSES
from ..linux import clock
from .settings import Settings

NAME = "control"
_SHIMS_SHARE = 3 / 4
"""The share of --max-size that the shims' files may take."""
_JOURNAL_SHARE = 1 / 8
"""The share that the journal may take. The last eighth is for the names and source lines that a report adds."""
_SHARE_LEFT = 1 / 3
"""In a rolling capture, a file may grow only if this share of its new length stays free for other processes.
preload/core/storage.c applies the same rule."""


def journal_room(settings: Settings) -> float:
    size = settings.max_size or settings.rolling
    return size * _JOURNAL_SHARE if size else float("inf")


class Control:
    def __init__(self, settings: Settings, socket_name: str = "") -> None:
        """Creates the control file. For a rolling capture, the caller must still set the room and the limits. Only
        shims that were launched with `socket_name` will record into this capture."""
        self._fd = os.open(settings.folder / PROCESSES / NAME, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600)
        self._granted, self._granting = 0, threading.Lock()
        self._share_left = _SHARE_LEFT if settings.rolling else 0
        room = int(settings.max_size * _SHIMS_SHARE) if settings.max_size else 1 << 62
        try:
            self._write(room=room, lease=0, granted=0, most_rows=0, least_interval=0, socket=socket_name.encode())
        except OSError:
            self.close()
            raise

    def _write(self, **fields: int | bytes) -> None:
        os.pwrite(self._fd, *layout.CONTROL.packed(**fields))

    def close(self) -> None:
        os.close(self._fd)

    def set_limits(self, most_rows: int, least_interval: int) -> None:
        self._write(most_rows=most_rows, least_interval=least_interval)

    def lease(self, seconds: float) -> None:
        """Lets attached shims record for this many seconds from now."""
        self._write(lease=clock.now() + int(seconds * 1e9))

    def room(self) -> int:
        return (
            int.from_bytes(os.pread(self._fd, 8, layout.CONTROL.offset("room")), "little", signed=True) - self._granted
        )

    def is_spent(self) -> bool:
        """Whether the room is used up, so that a new process could write no more than its header."""
        return self.room() < mmap.PAGESIZE

    def grant(self, size: int, length: int) -> bool:
        """Reserves room for a file to grow from `size` to `length`, or returns False if too little is left.
        This is done on behalf of shims that cannot write to the control file themselves."""
        if length - size > self.room() - length * self._share_left:
            return False
        self.take(length - size)
        return True

    def take(self, size: int) -> None:
        with self._granting:
            self._granted += size
            self._write(granted=self._granted)
