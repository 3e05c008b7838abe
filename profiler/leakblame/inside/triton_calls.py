"""Carries a request's ID from a Triton model to the model that it calls (BLS), where it arrives without one.

The request itself is left as it is. The stubs share a small file in the capture, in which a caller
notes the call for as long as it lasts.
"""

from __future__ import annotations

import contextlib
import mmap
import os
import zlib
from typing import Any

from . import native

_SLOTS, _SLOT_BYTES = 127, 128


def _key(request: Any) -> bytes:
    """A checksum of the start of each input, which tells apart calls that are made at the same time."""
    total = 0
    for tensor in request.inputs():
        start = tensor.as_numpy().flat[:32] if tensor.is_cpu() else None
        total ^= zlib.crc32(b"" if start is None or start.dtype.hasobject else start.tobytes())
    return b"\n%08x" % total


class Calls:
    def __init__(self) -> None:
        self._table: mmap.mmap | None = None
        self._at = os.getpid() % _SLOTS * _SLOT_BYTES
        with contextlib.suppress(OSError):
            fd = os.open(native.directory() + b"/processes/calls", os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)
            try:
                os.posix_fallocate(fd, 0, _SLOTS * _SLOT_BYTES)
                self._table = mmap.mmap(fd, _SLOTS * _SLOT_BYTES)
            finally:
                os.close(fd)

    def _write(self, entry: bytes) -> None:
        if self._table:
            self._table[self._at : self._at + _SLOT_BYTES] = entry[: _SLOT_BYTES - 1].ljust(_SLOT_BYTES, b"\0")

    def announce(self, request: Any, id: str) -> None:
        self._write(_key(request) + id.encode().replace(b"\n", b" "))

    def withdraw(self) -> None:
        self._write(b"")

    def caller_of(self, request: Any) -> str:
        """Returns the ID of the request that made this call, or an empty string unless exactly one call matches."""
        if not self._table or self._table.find(b"\n", 0) < 0:
            return ""
        key = _key(request)
        at = self._table.find(key, 0)
        if at < 0 or at != self._table.rfind(key, 0):
            return ""
        return self._table[at + len(key) : at + _SLOT_BYTES].rstrip(b"\0").decode(errors="replace")
