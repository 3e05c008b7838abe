"""Reads the file of one process image, with its archive, a chunk at a time."""

import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from ..compaction import archive, references
from ..compaction.archive import Archive
from ..compaction.logs import Wanted, thin_events, thin_ticks
from ..compaction.rows import Thinner
from . import chunks, header, layout
from .chunks import Chunk
from .image import (
    EVENT,
    FORMAT_1_LABEL,
    LABEL,
    NODE,
    PEAK,
    PEAK_PART,
    REQUEST,
    REQUEST_PEAK,
    ROW,
    TICK,
    Array,
    Image,
    Text,
    joined,
)
from .layout import Table

_TRIES = 5
_NEW_SIZES = 0, 4096, 16384, 65536
_MOST_TICKS = _MOST_EVENTS = 50_000
_TEXT = layout.TEXT.reader("key", "number", "type", "bytes")


class ImageFile:
    def __init__(self, fd: int, first_chunk: int, archived: Archive) -> None:
        self._fd, self._first, self.archived = fd, first_chunk, archived
        self.chunks: list[Chunk] = []
        self.refresh()

    def refresh(self) -> None:
        """Lists the file's chunks again, since a running process may have added some."""
        size = os.fstat(self._fd).st_size
        found = chunks.walk(self._fd, self._first) if self._first >= header.BYTES else ()
        self.chunks = sorted((chunk for chunk in found if chunk.end <= size), key=lambda chunk: chunk.serial)

    def is_damaged(self, found: header.Header, running: bool) -> bool:
        """Whether any of what the process wrote is missing. `found` must have been read before the chunks."""
        end = max((chunk.end for chunk in self.chunks), default=self._first)
        lacks_all = not self.chunks and bool(found.requests or found.filled) and not found.gap_since
        if self._first < header.BYTES or lacks_all:
            return True
        if found.format > 2:
            length, has_mark = found.length & ~1, found.length & 1
            return end < length or bool(has_mark and not chunks.has_end_mark(self._fd, length))
        if running:
            return False
        # The older formats give no length. In an undamaged file all that follows the chunks is zeros, except for the
        # size field of a chunk that was about to be started.
        rest = os.pread(self._fd, chunks.LARGEST, end)
        return any(rest[:4]) or bool(np.frombuffer(rest[8:], "u1").any())

    def chunks_of(self, table: Table) -> list[Chunk]:
        return [chunk for chunk in self.chunks if chunk.table == table and not self.archived.has(chunk)]

    def records_in(self, chunk: Chunk, dtype: np.dtype[Any]) -> Array:
        body = chunks.body(self._fd, chunk)
        return np.frombuffer(body, dtype, len(body) // dtype.itemsize)

    def parts(self, table: Table, dtype: np.dtype[Any]) -> Iterator[Array]:
        if table in self.archived.tables:
            yield self.archived.tables[table]
        yield from (self.records_in(chunk, dtype) for chunk in self.chunks_of(table))

    def records(self, table: Table, dtype: np.dtype[Any]) -> Array:
        return joined(list(self.parts(table, dtype)), dtype).copy()

    def texts(self) -> Iterator[Text]:
        for part in self.parts(Table.TEXTS, np.dtype("u1")):
            yield from (text for text, _ in texts_in(part.tobytes()))

    def labels(self, format: int) -> Array:
        stored = self.records(Table.LABELS, FORMAT_1_LABEL if format == 1 else LABEL)
        labels = np.zeros(len(stored), LABEL)
        for name in stored.dtype.names or ():
            labels[name] = stored[name]
        return labels

    def peaks(self) -> list[tuple[np.void, Array]]:
        """Each peak with its parts. One that a running process overwrites meanwhile is left out."""
        found = []
        for chunk in self.chunks_of(Table.PEAKS):
            body, again = chunks.body(self._fd, chunk), chunks.body(self._fd, chunk)
            count = (len(body) - PEAK.itemsize) // PEAK_PART.itemsize
            if count > 0 and body[:8] == again[:8] != bytes(8):
                parts = np.frombuffer(body, PEAK_PART, count, PEAK.itemsize)
                found.append((np.frombuffer(body, PEAK, 1)[0], parts[parts["bytes"] > 0]))
        return found

    def live_rows(self, running: bool) -> Iterator[Array]:
        """Yields the rows of live blocks, a chunk at a time.

        A running process may change a slot while it is being read, so each chunk is read twice and slots that differ
        are left out. That loses only blocks that were just allocated or freed.
        """
        for chunk in self.chunks_of(Table.LIVE_ROWS):
            rows = self.records_in(chunk, ROW)
            again = self.records_in(chunk, ROW) if running else rows
            if len(again) == len(rows):
                filled = (rows["id"] != 0) & (_keys(rows) == _keys(again))
                yield again if filled.all() else again[filled]


def texts_in(data: bytes) -> Iterator[tuple[Text, bytes]]:
    """Yields each text in a log of texts, together with the raw bytes of its record."""
    at = 0
    while at + _TEXT.size <= len(data):
        key, number, type, size = _TEXT.unpack_from(data, at)
        first, _, rest = data[at + _TEXT.size : at + size].partition(b"\0")
        yield Text(type, key, number, header.text(first), header.text(rest)), data[at : at + size]
        at += max(size, _TEXT.size)


def _keys(rows: Array) -> Array:
    """A key that identifies each row. It includes the time of birth, because IDs are reused."""
    return np.asarray(rows["born"] ^ rows["id"].astype(np.uint64) << np.uint64(32))


def _rows(file: ImageFile, running: bool, thinner: Thinner) -> Array:
    """Reads the image's live and freed rows through `thinner`.

    A row may be both in its slot and in the log of freed rows, if it was freed after its slot was read, or if the
    process was killed between the two writes. Only the logged copy is kept.
    """
    already_full = len(file.chunks_of(Table.DEAD_ROWS)[:-1])
    for part in file.live_rows(running):
        thinner.add(part)
    if running:
        file.refresh()
    newest = file.chunks_of(Table.DEAD_ROWS)[max(already_full - 1, 0) :]
    logged = _keys(joined([file.records_in(chunk, ROW) for chunk in newest], ROW))
    thinner.keep_only(lambda rows: ~np.isin(_keys(rows), logged))
    for part in file.parts(Table.DEAD_ROWS, ROW):
        thinner.add(part)
    return thinner.rows()


def _condensed(parts: Iterator[Array], dtype: np.dtype[Any], most: float, thin: Callable[[Array], Array]) -> Array:
    """Joins `parts` into one table, applying `thin` each time that `most` more records have been added."""
    kept, count = [], 0
    for part in parts:
        kept.append(part)
        if (count := count + len(part)) > most:
            kept, count = [thin(joined(kept, dtype))], 0
    return joined(kept, dtype).copy()


def _read(path: Path, fd: int, found: header.Header, running: bool, thinner: Thinner, wanted: Wanted) -> Image:
    file = ImageFile(fd, found.first_chunk, archive.load(path))
    labels, is_bounded = file.labels(found.format), thinner.most < np.inf
    ticks = _condensed(file.parts(Table.TICKS, TICK), TICK, _MOST_TICKS if is_bounded else np.inf, thin_ticks)
    peaks = file.peaks()  # before the live rows, so that one that dies meanwhile is not counted twice
    rows = _rows(file, running, thinner)
    most_events = max(_MOST_EVENTS, thinner.most)
    events = _condensed(file.parts(Table.EVENTS, EVENT), EVENT, most_events, lambda all: thin_events(all, wanted))
    in_slots = file.records(Table.LIVE_REQUESTS, REQUEST)
    if running:
        file.refresh()
    if thinner.has_thinned:
        named = np.concatenate([rows["request"], events["request"], *(parts["request"] for _, parts in peaks)])
        ended = references.requests_behind(named, lambda: file.parts(Table.ENDED_REQUESTS, REQUEST), in_slots)
    else:
        ended = file.records(Table.ENDED_REQUESTS, REQUEST)
    requests = joined([ended, in_slots], REQUEST)
    handles, first = np.unique(requests["handle"], return_index=True)
    return Image(
        *(path, found, rows, requests.take(first[handles != 0]), labels, ticks),
        *(file.records(Table.NODES, NODE), events, list(dict.fromkeys(file.texts()))),
        *(peaks, file.records(Table.REQUEST_PEAKS, REQUEST_PEAK)),
        damaged=file.archived.is_damaged or file.is_damaged(found, running),
        is_thinned=thinner.has_thinned or file.archived.is_thinned,
    )


def is_yet_to_be_written(path: Path) -> bool:
    """Whether a file with no valid header is one that its process had only just created. Such a file has one of the
    sizes of a new file, and no magic yet. Any other file without a header is damaged."""
    with open(path, "rb") as file:
        size, page = os.fstat(file.fileno()).st_size, file.read(header.BYTES)
        return (size in _NEW_SIZES and not any(page[:8])) or bool(header.parse(page))  # or it has been written since


def count_rows(path: Path) -> int:
    """An upper bound on the number of the image's rows, from the sizes of its file and its archive."""
    return (path.stat().st_size + archive.unpacked_size(path)) // ROW.itemsize


def read(path: Path, running: bool, now: int, most_rows: float, wanted: Wanted) -> Image | None:
    """Reads an image's file and archive, thinned to `most_rows`. Returns None if the file has no valid header.

    Compaction may run meanwhile. A chunk is reused only after a new archive includes it, so if the archive did not
    change during the read, nothing was missed. Otherwise the read is tried again.
    """
    with open(path, "rb", buffering=0) as file:
        for _ in range(_TRIES):
            version = archive.version(path)
            if not (found := header.parse(os.pread(file.fileno(), header.BYTES, 0))):
                return None
            thinner = Thinner(most_rows, now, found.last_request or found.stopping)
            read = _read(path, file.fileno(), found, running, thinner, wanted)
            if archive.version(path) == version:
                return read
    read.damaged = True
    return read
