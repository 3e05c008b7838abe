"""The archive of a process, PID-TIME.lb.old. It holds the thinned contents of the chunks that its logs have filled."""

import contextlib
import os
import struct
import zlib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from ..format.chunks import LOGS, Chunk
from ..format.folder import ARCHIVE_SUFFIX, write_private
from ..format.image import EVENT, NODE, REQUEST, ROW, TICK, Array
from ..format.layout import Table

DTYPES: dict[Table, np.dtype[Any]] = dict(zip(LOGS, (ROW, REQUEST, NODE, TICK, EVENT, np.dtype("u1")), strict=True))
_MAGIC = b"LEAKARCH"
_HEAD = struct.Struct(f"<8sI{len(LOGS)}I{len(LOGS)}I")
"""The magic, whether rows were thinned, and each log's last serial and size. The logs follow as one zlib stream."""
_LARGEST = 256 << 20


@dataclass
class Archive:
    serials: dict[int, int] = field(default_factory=dict)
    """For each log, the serial number of the last chunk that the archive includes."""
    tables: dict[Table, Array] = field(default_factory=dict)
    is_thinned: bool = False
    is_damaged: bool = False

    def has(self, chunk: Chunk) -> bool:
        return chunk.is_archived or 0 < chunk.serial <= self.serials.get(chunk.table, 0)


def _path(image: Path) -> Path:
    return image.with_name(image.name + ARCHIVE_SUFFIX)


def version(image: Path) -> bytes:
    """The head of the image's archive, which changes whenever the archive takes in more chunks. Empty if there is no
    archive."""
    with contextlib.suppress(FileNotFoundError), open(_path(image), "rb") as file:
        return file.read(_HEAD.size)
    return b""


def unpacked_size(image: Path) -> int:
    head = version(image)
    return min(sum(_HEAD.unpack(head)[-len(LOGS) :]), _LARGEST) if len(head) == _HEAD.size else 0


def load(image: Path) -> Archive:
    if not os.path.exists(_path(image)):
        return Archive()
    stored = _path(image).read_bytes()
    try:
        magic, is_thinned, *numbers = _HEAD.unpack_from(stored)
        serials, sizes = numbers[: len(LOGS)], numbers[len(LOGS) :]
        unpacker = zlib.decompressobj()
        data = unpacker.decompress(stored[_HEAD.size :], _LARGEST)
        if magic != _MAGIC or not unpacker.eof or len(data) != sum(sizes):
            return Archive(is_damaged=True)
        pieces = np.split(np.frombuffer(data, "u1"), np.cumsum(sizes)[:-1])
        tables = {table: piece.view(DTYPES[table]) for table, piece in zip(LOGS, pieces, strict=True)}
    except (struct.error, zlib.error, ValueError):
        return Archive(is_damaged=True)
    return Archive(dict(zip(LOGS, serials, strict=True)), tables, bool(is_thinned))


def save(image: Path, archive: Archive) -> None:
    pieces = [archive.tables[table].tobytes() for table in LOGS]
    head = _HEAD.pack(_MAGIC, archive.is_thinned, *(archive.serials[table] for table in LOGS), *map(len, pieces))
    write_private(_path(image), head + zlib.compress(b"".join(pieces), 1))
