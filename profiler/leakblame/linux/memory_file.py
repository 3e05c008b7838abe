"""Creates memfds. Pythons built for an old glibc, such as conda's, lack `os.memfd_create` and the seal constants."""

import ctypes
import fcntl
import os

CLOSE_ON_EXEC, _ALLOW_SEALING = 1, 2
_ADD_SEALS, _NO_MORE_SEALS, _NO_SHRINKING, _NO_GROWING = 1033, 1, 2, 4


def create(name: str) -> int:
    fd: int = ctypes.CDLL(None, use_errno=True).memfd_create(name.encode(), CLOSE_ON_EXEC | _ALLOW_SEALING)
    if fd < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return fd


def of_fixed_size(name: str, size: int) -> int:
    os.ftruncate(fd := create(name), size)
    fcntl.fcntl(fd, _ADD_SEALS, _NO_SHRINKING | _NO_GROWING | _NO_MORE_SEALS)
    return fd
