"""The recorder's ELF reader, for files and for libraries that are loaded in another process.

The symbolizer uses pyelftools. The recorder cannot: that would add 5 MiB to a process that must stay under 25 MB.
A file may hold anything, so every read is bounded.
"""

import mmap
import os
import struct
from collections.abc import Callable
from typing import BinaryIO, NamedTuple

_LOAD, _DYNAMIC, _INTERPRETER = 1, 2, 3
_STRINGS, _SYMBOLS, _STRINGS_SIZE, _LIBRARY_NAME, _GNU_HASH = 5, 6, 10, 14, 0x6FFFFEF5
_LARGEST_TABLE = 1 << 16
_MOST_NAMES = 64 << 20
_BLOCK = 1 << 18


Read = Callable[[int, int], bytes]
"""A function that takes an offset and a length, and returns at most that many bytes."""


class _Segment(NamedTuple):
    kind: int
    offset: int
    address: int
    in_file: int
    in_memory: int


class _Reader:
    def __init__(self, read: Read) -> None:
        """Reads the program headers. A file that is not 64-bit ELF is treated as having no segments."""
        self._read = read
        head = read(0, 64)
        self.is_32_bit = head.startswith(b"\x7fELF\x01")
        self._segments: list[_Segment] = []
        if len(head) == 64 and head.startswith(b"\x7fELF\x02"):
            offset, count = struct.unpack_from("<Q16xH", head, 32)
            self._segments = [_Segment(*fields) for fields in self._table("<I4xQQ8xQQ8x", offset, 56 * count)]

    def _table(self, layout: str, offset: int, length: int) -> list[tuple[int, ...]]:
        raw = self._read(offset, min(length, _LARGEST_TABLE))
        return list(struct.iter_unpack(layout, raw[: len(raw) - len(raw) % struct.calcsize(layout)]))

    def _of_kind(self, kind: int) -> list[_Segment]:
        return [segment for segment in self._segments if segment.kind == kind]

    def _tags(self, where: Callable[[_Segment], int] = lambda segment: segment.offset) -> dict[int, int]:
        tables = (self._table("<QQ", where(one), one.in_file) for one in self._of_kind(_DYNAMIC))
        return {entry[0]: entry[1] for entry in next(tables, [])}


class Elf(_Reader):
    """A program's or a library's file."""

    def __init__(self, file: BinaryIO) -> None:
        super().__init__(lambda offset, length: os.pread(file.fileno(), length, min(offset, 1 << 40)))

    @property
    def loader(self) -> bytes:
        return next((self._read(one.offset, min(one.in_file, 256)) for one in self._of_kind(_INTERPRETER)), b"")

    @property
    def is_static(self) -> bool:
        """Whether the program is statically linked.

        The dynamic loader can be run as a program and names no loader either. Unlike a static program, it has a soname.
        """
        return bool(self._segments) and not self.loader and _LIBRARY_NAME not in self._tags()

    @property
    def bss_bytes(self) -> int:
        """The size of the anonymous pages (the bss) that the loader maps after the file's last segment."""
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


class LoadedElf(_Reader):
    """A library, read from a process's memory. Its file may have been replaced since, or be inside a container."""

    def __init__(self, read_memory: Read, base: int) -> None:
        super().__init__(lambda offset, length: read_memory(base + offset, length))
        self._base = base

    def _unpack(self, layout: str, offset: int) -> tuple[int, ...]:
        return struct.unpack(layout, self._read(offset, struct.calcsize(layout)))

    def function(self, name: str) -> int | None:
        """The address of a function that the library exports, found through its GNU hash table."""
        first_address = min((one.address for one in self._of_kind(_LOAD)), default=0) // 4096 * 4096
        tags, bias = self._tags(lambda segment: segment.address - first_address), self._base - first_address
        if _GNU_HASH not in tags:
            return None
        # The loader has usually relocated these addresses already, so add the bias only where it has not.
        addresses = (tags[tag] + bias * (tags[tag] < bias) for tag in (_STRINGS, _SYMBOLS, _GNU_HASH))
        strings, symbols, table = (address - self._base for address in addresses)
        buckets, first, words = self._unpack("<III", table)
        digest, wanted = 5381, name.encode() + b"\0"
        for byte in name.encode():
            digest = (digest * 33 + byte) & 0xFFFFFFFF
        table += 16 + 8 * words
        (index,) = self._unpack("<I", table + 4 * (digest % buckets))
        while index:
            text, section, value = self._unpack("<I2xHQ", symbols + 24 * index)
            if section and self._read(strings + text, len(wanted)) == wanted:
                return bias + value
            index = 0 if self._unpack("<I", table + 4 * (buckets + index - first))[0] & 1 else index + 1
        return None
