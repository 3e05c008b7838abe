"""The words that all of a capture's shims share: struct lb_control in preload/core/format.h."""

import mmap
import os
import struct
import time
from pathlib import Path

from ..capture.folder import PROCESSES

NAME = "control"
# Of --max-size. The rest is for the names and source lines that a report adds.
_SHIMS_SHARE, _JOURNAL_SHARE = 3 / 4, 1 / 8
_LEASE_AT, _GRANTED_AT = 8, 16


def journal_room(max_size: int | None) -> float:
    return max_size * _JOURNAL_SHARE if max_size else float("inf")


class Control:
    def __init__(self, folder: Path, max_size: int | None) -> None:
        self._fd = os.open(folder / PROCESSES / NAME, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600)
        self._granted = 0
        os.write(self._fd, struct.pack("<qQq", int(max_size * _SHIMS_SHARE) if max_size else 1 << 62, 0, 0))

    def lease(self, seconds: float) -> None:
        """Attached shims record for this long from now."""
        os.pwrite(self._fd, struct.pack("<Q", time.monotonic_ns() + int(seconds * 1e9)), _LEASE_AT)

    def _room(self) -> int:
        return int.from_bytes(os.pread(self._fd, 8, 0), "little", signed=True) - self._granted

    def is_spent(self) -> bool:
        """A new process would get its header at most."""
        return self._room() < mmap.PAGESIZE

    def grant(self, size: int) -> bool:
        """Charges for a shim that may not write here. A negative size is given back."""
        if size > max(self._room(), 0):
            return False
        self._granted += size
        os.pwrite(self._fd, struct.pack("<q", self._granted), _GRANTED_AT)
        return True
