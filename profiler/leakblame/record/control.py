"""The two words that all of a capture's shims share: struct lb_control in preload/core/format.h."""

import os
import struct
import time
from pathlib import Path

from ..capture.folder import PROCESSES

# Of --max-size. The rest is for the names and source lines that a report adds.
_SHIMS_SHARE, _JOURNAL_SHARE = 3 / 4, 1 / 8


def journal_room(max_size: int | None) -> float:
    return max_size * _JOURNAL_SHARE if max_size else float("inf")


class Control:
    def __init__(self, folder: Path, max_size: int | None) -> None:
        self._fd = os.open(folder / PROCESSES / "control", os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
        os.write(self._fd, struct.pack("<qQ", int(max_size * _SHIMS_SHARE) if max_size else 1 << 62, 0))

    def lease(self, seconds: float) -> None:
        """Attached shims record for this long from now."""
        os.pwrite(self._fd, struct.pack("<Q", time.monotonic_ns() + int(seconds * 1e9)), 8)
