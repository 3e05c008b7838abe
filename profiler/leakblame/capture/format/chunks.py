"""The chain of chunks in a process's file. The process may have written anything there, so nothing is believed."""

import enum
import os
import struct
from collections.abc import Iterator
from typing import NamedTuple

HEAD_BYTES = 64
LARGEST = 1 << 20
_SMALLEST = 4096
_IS_ARCHIVED_AT, _END_MARK_AT = 16, 56
_END_MARK = b".LEAKEND"


class Table(enum.IntEnum):
    LIVE_ROWS = 1
    LIVE_REQUESTS = 2
    LABELS = 3
    DEAD_ROWS = 4
    ENDED_REQUESTS = 5
    NODES = 6
    TICKS = 7
    EVENTS = 8
    TEXTS = 9


LOGS = tuple(table for table in Table if table >= Table.DEAD_ROWS)


class Chunk(NamedTuple):
    table: int
    start: int
    size: int
    used: int
    serial: int
    """The chunk's place in its table. In format 1 it is 0, and the file has the order."""
    is_archived: bool

    @property
    def end(self) -> int:
        return self.start + self.size


def parse(head: bytes | memoryview, start: int) -> Chunk | None:
    """The chunk that has this head and lies at `start`.
    None for what is no chunk: the spare at the end of the file, or damage."""
    if len(head) < HEAD_BYTES:
        return None
    table, size, used, serial, is_archived = struct.unpack_from("<5I", head)
    is_sound = 0 < table <= Table.TEXTS and _SMALLEST <= size <= LARGEST and used <= size
    return Chunk(table, start, size, used, serial, bool(is_archived)) if is_sound else None


def walk(fd: int, start: int) -> Iterator[Chunk]:
    while chunk := parse(os.pread(fd, HEAD_BYTES, start), start):
        yield chunk
        start = chunk.end


def body(fd: int, chunk: Chunk) -> bytes:
    """The chunk's bytes after its head.
    They are copied: if its process cut the file short, a mapping would be a SIGBUS."""
    has_slots = chunk.table in (Table.LIVE_ROWS, Table.LIVE_REQUESTS)
    return os.pread(fd, chunk.size - HEAD_BYTES if has_slots else chunk.used, chunk.start + HEAD_BYTES)


def has_end_mark(fd: int, start: int) -> bool:
    """Whether the shim's mark is where a next chunk would begin. A tail that was lost reads as zeros, and lacks it."""
    return os.pread(fd, len(_END_MARK), start + _END_MARK_AT) == _END_MARK


def mark_archived(fd: int, chunk: Chunk) -> None:
    os.pwrite(fd, b"\1", chunk.start + _IS_ARCHIVED_AT)
