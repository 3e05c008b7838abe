"""The little that the recorder needs of a program's or a library's file. It may hold anything, so reads are bounded."""

import mmap
import os
import struct
from typing import BinaryIO, NamedTuple

_LOAD, _DYNAMIC, _INTERPRETER = 1, 2, 3
_STRINGS, _STRINGS_SIZE, _LIBRARY_NAME = 5, 10, 14
_LARGEST_TABLE = 1 << 16
_MOST_NAMES = 64 << 20
_BLOCK = 1 << 18


class _Segment(NamedTuple):
    kind: int
    offset: int
    address: int
    in_file: int
    in_memory: int


class Elf:
    def __init__(self, file: BinaryIO) -> None:
        """Reads the file's table of segments. Another kind of file, or a 32-bit one, has no segments."""
        self._fd = file.fileno()
        head = self._read(0, 64)
        self.is_32_bit = head.startswith(b"\x7fELF\x01")
        self._segments: list[_Segment] = []
        if len(head) == 64 and head.startswith(b"\x7fELF\x02"):
            offset, count = struct.unpack_from("<Q16xH", head, 32)
            self._segments = [_Segment(*fields) for fields in self._table("<I4xQQ8xQQ8x", offset, 56 * count)]

    def _read(self, offset: int, length: int) -> bytes:
        return os.pread(self._fd, length, min(offset, 1 << 40))

    def _table(self, layout: str, offset: int, length: int) -> list[tuple[int, ...]]:
        raw = self._read(offset, min(length, _LARGEST_TABLE))
        return list(struct.iter_unpack(layout, raw[: len(raw) - len(raw) % struct.calcsize(layout)]))

    def _of_kind(self, kind: int) -> list[_Segment]:
        return [segment for segment in self._segments if segment.kind == kind]

    def _tags(self) -> dict[int, int]:
        tables = (self._table("<QQ", one.offset, one.in_file) for one in self._of_kind(_DYNAMIC))
        return {entry[0]: entry[1] for entry in next(tables, [])}

    @property
    def loader(self) -> bytes:
        return next((self._read(one.offset, min(one.in_file, 256)) for one in self._of_kind(_INTERPRETER)), b"")

    @property
    def is_static(self) -> bool:
        """Whether the program is statically linked.
        The loader, run as a program, has no loader either, but it has a library's name."""
        return bool(self._segments) and not self.loader and _LIBRARY_NAME not in self._tags()

    @property
    def bss_bytes(self) -> int:
        """The anonymous pages that the loader maps after its last segment."""
        for last in self._of_kind(_LOAD)[-1:]:
            start, end = (-(-(last.address + size) // mmap.PAGESIZE) for size in (last.in_file, last.in_memory))
            return max(end - start, 0) * mmap.PAGESIZE
        return 0

    def links_to(self, names: tuple[bytes, ...]) -> bool:
        """Whether it imports or exports a symbol with one of these names."""
        tags = self._tags()
        address, size = tags.get(_STRINGS, 0), min(tags.get(_STRINGS_SIZE, 0), _MOST_NAMES)
        for segment in self._of_kind(_LOAD):
            if segment.address <= address < segment.address + segment.in_file:
                start = segment.offset + address - segment.address
                blocks = (self._read(start + at, min(_BLOCK + 64, size - at)) for at in range(0, size, _BLOCK))
                return any(name + b"\0" in block for block in blocks for name in names)
        return False
