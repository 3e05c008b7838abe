"""Safely opens files at paths that a less privileged process may control."""

import os
import stat
from typing import BinaryIO


def open_regular(path: str, owner: int | None = None) -> BinaryIO:
    """Opens a regular file for reading.

    Raises OSError, without opening it, if the path is a symlink, a FIFO or a device, or does not belong to `owner`.
    """
    place = os.open(path, os.O_PATH | os.O_NOFOLLOW)
    try:
        info = os.fstat(place)
        if not stat.S_ISREG(info.st_mode) or owner not in (None, info.st_uid):
            raise PermissionError(f"{path} is not the file that was expected")
        # The owner can hold a lease on the file, which would make a blocking open wait.
        return open(os.open(f"/proc/self/fd/{place}", os.O_RDONLY | os.O_NONBLOCK), "rb", buffering=0)
    finally:
        os.close(place)
