"""Files at paths that a process with fewer privileges may control."""

import os
import stat
from typing import BinaryIO


def open_regular(path: str, owner: int | None = None) -> BinaryIO:
    """Opens a regular file for reading.
    Raises OSError for a link, a FIFO or a device, without having opened it; and for another owner's file."""
    place = os.open(path, os.O_PATH | os.O_NOFOLLOW)
    try:
        info = os.fstat(place)
        if not stat.S_ISREG(info.st_mode) or owner not in (None, info.st_uid):
            raise PermissionError(f"{path} is not the file that was expected")
        # Not blocking, as the owner can hold a lease on it.
        return open(os.open(f"/proc/self/fd/{place}", os.O_RDONLY | os.O_NONBLOCK), "rb", buffering=0)
    finally:
        os.close(place)
