"""The words that all of a capture's shims share: struct lb_control in preload/core/format.h."""

import mmap
import os
import threading

from ..capture.format import layout
from ..capture.format.folder import PROCESSES
from ..linux import clock
from .settings import Settings

NAME = "control"
# Of --max-size. The rest is for the names and source lines that a report adds.
_SHIMS_SHARE, _JOURNAL_SHARE = 3 / 4, 1 / 8
_SHARE_LEFT = 1 / 3
"""As in preload/core/storage.c."""


def journal_room(settings: Settings) -> float:
    size = settings.max_size or settings.rolling
    return size * _JOURNAL_SHARE if size else float("inf")


class Control:
    def __init__(self, settings: Settings, socket_name: str = "") -> None:
        """Creates the control file. A rolling capture's room and limits are yet to be set.
        Only shims that were launched with `socket_name` will record here."""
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
        """Lets attached shims record for so many seconds from now."""
        self._write(lease=clock.now() + int(seconds * 1e9))

    def room(self) -> int:
        return (
            int.from_bytes(os.pread(self._fd, 8, layout.CONTROL.offset("room")), "little", signed=True) - self._granted
        )

    def is_spent(self) -> bool:
        """Whether the room is used up, so that a new process would get its header at most."""
        return self.room() < mmap.PAGESIZE

    def grant(self, size: int, length: int) -> bool:
        """Takes the room for a file to grow from `size` to `length`, for a shim that may not write here.
        False if too little is left."""
        if length - size > self.room() - length * self._share_left:
            return False
        self.take(length - size)
        return True

    def take(self, size: int) -> None:
        with self._granting:
            self._granted += size
            self._write(granted=self._granted)
