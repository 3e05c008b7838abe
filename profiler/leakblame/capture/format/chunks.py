"""The chain of chunks in a process's file. The process may have overwritten any of it, so every head is checked."""

import os
from collections.abc import Iterator
from typing import NamedTuple

from . import layout
from .layout import Table

HEAD_BYTES = layout.CHUNK.size
LARGEST = 1 << 20
_SMALLEST = 4096
_HEAD = layout.CHUNK.reader("table", "bytes", "used", "serial", "is_archived")
_END_MARK, _END_MARK_AT = layout.CHUNK.packed(end_mark=layout.END_MARK)


LOGS = tuple(table for table in Table if Table.DEAD_ROWS <= table <= Table.TEXTS)


class Chunk(NamedTuple):
    table: int
    start: int
    size: int
    used: int
    serial: int
    """The chunk's position in its table. In format 1 it is always 0, and the chunks are in the order of the file."""
    is_archived: bool

    @property
    def end(self) -> int:
        return self.start + self.size


def parse(head: bytes | memoryview, start: int) -> Chunk | None:
    """Parses the head of the chunk at the offset `start`. Returns None if it is not a valid chunk, as in the unused
    space at the end of the file, or after damage."""
    if len(head) < HEAD_BYTES:
        return None
    table, size, used, serial, is_archived = _HEAD.unpack_from(head)
    is_sound = 0 < table <= max(Table) and _SMALLEST <= size <= LARGEST and used <= size
    return Chunk(table, start, size, used, serial, bool(is_archived)) if is_sound else None


def walk(fd: int, start: int) -> Iterator[Chunk]:
    while chunk := parse(os.pread(fd, HEAD_BYTES, start), start):
        yield chunk
        start = chunk.end


def body(fd: int, chunk: Chunk) -> bytes:
    """The chunk's bytes after its head. They are read rather than mapped, because reading a mapping would raise SIGBUS
    if the process truncated the file."""
    has_slots = chunk.table in (Table.LIVE_ROWS, Table.LIVE_REQUESTS)
    return os.pread(fd, chunk.size - HEAD_BYTES if has_slots else chunk.used, chunk.start + HEAD_BYTES)


def has_end_mark(fd: int, start: int) -> bool:
    """Whether the shim's end mark is at `start`, where the next chunk would begin. If the end of the file was lost, it
    reads as zeros and the mark is missing."""
    return os.pread(fd, len(_END_MARK), start + _END_MARK_AT) == _END_MARK


def mark_archived(fd: int, chunk: Chunk) -> None:
    os.pwrite(fd, b"\1", chunk.start + layout.CHUNK.offset("is_archived"))
