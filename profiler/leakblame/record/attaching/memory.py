"""Another process's memory, and the symbols of the libraries in it.

Symbols are read from its memory, as the files may have been upgraded since or lie in a container.
"""

import os
import struct
from typing import NamedTuple

from ...linux import procfs

_LOAD, _DYNAMIC = 1, 2
_STRINGS, _SYMBOLS, _GNU_HASH = 5, 6, 0x6FFFFEF5


class Region(NamedTuple):
    start: int
    end: int
    access: str
    offset: int
    path: str


class Memory:
    def __init__(self, pid: int) -> None:
        self._pid, self._fd = pid, os.open(f"/proc/{pid}/mem", os.O_RDWR)

    def read(self, address: int, length: int) -> bytes:
        return os.pread(self._fd, length, address)

    def write(self, address: int, data: bytes) -> None:
        os.pwrite(self._fd, data, address)

    def _unpack(self, layout: str, address: int) -> tuple[int, ...]:
        return struct.unpack(layout, self.read(address, struct.calcsize(layout)))

    def regions(self) -> list[Region]:
        """The process's mappings of files."""
        lines = (line.split(None, 5) for line in os.fsdecode(procfs.read(f"/proc/{self._pid}/maps")).splitlines())
        return [
            Region(int(span.partition("-")[0], 16), int(span.partition("-")[2], 16), access, int(offset, 16), path[0])
            for span, access, offset, _, _, *path in lines
            if path and path[0].startswith("/")
        ]

    def symbol(self, base: int, name: str) -> int | None:
        """The address of a function that the file loaded at `base` defines."""
        offset, size, count = self._unpack("<Q14xHH", base + 32)
        segments = [self._unpack("<I12xQ16xQ", base + offset + size * at) for at in range(count)]
        bias = base - next(address for kind, address, _ in segments if kind == _LOAD) // 4096 * 4096
        address, length = next((address, length) for kind, address, length in segments if kind == _DYNAMIC)
        tags = dict(struct.iter_unpack("<QQ", self.read(bias + address, length // 16 * 16)))
        if _GNU_HASH not in tags:
            return None
        strings, symbols, table = (tags[tag] + bias * (tags[tag] < bias) for tag in (_STRINGS, _SYMBOLS, _GNU_HASH))
        buckets, first, words = self._unpack("<III", table)
        digest, wanted = 5381, name.encode() + b"\0"
        for byte in name.encode():
            digest = (digest * 33 + byte) & 0xFFFFFFFF
        table += 16 + 8 * words
        (index,) = self._unpack("<I", table + 4 * (digest % buckets))
        while index:
            text, section, value = self._unpack("<I2xHQ", symbols + 24 * index)
            if section and self.read(strings + text, len(wanted)) == wanted:
                return int(bias + value)
            index = 0 if self._unpack("<I", table + 4 * (buckets + index - first))[0] & 1 else index + 1
        return None
