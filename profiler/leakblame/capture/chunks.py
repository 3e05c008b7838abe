"""The chain of chunks in a process's file. The process may have written anything there, so nothing is believed."""

import os
import struct
from collections.abc import Iterator
from typing import NamedTuple

HEAD_BYTES = 64
LARGEST = 1 << 20
_SMALLEST = 4096
_LAST_TABLE = 9


class Chunk(NamedTuple):
    table: int
    start: int
    size: int
    used: int

    @property
    def end(self) -> int:
        return self.start + self.size


def parse(head: bytes | memoryview, start: int) -> Chunk | None:
    """None for what is no chunk: the spare at the end of the file, or damage."""
    if len(head) < HEAD_BYTES:
        return None
    table, size, used = struct.unpack_from("<III", head)
    is_sound = 0 < table <= _LAST_TABLE and _SMALLEST <= size <= LARGEST and used <= size
    return Chunk(table, start, size, used) if is_sound else None


def walk(fd: int, start: int) -> Iterator[Chunk]:
    while chunk := parse(os.pread(fd, HEAD_BYTES, start), start):
        yield chunk
        start = chunk.end
