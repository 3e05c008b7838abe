"""Reads the file of one process image into arrays. The structures are those of preload/core/format.h."""

import enum
import struct
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from . import chunks, header
from .header import Header

Array = NDArray[Any]

ROW = np.dtype(
    [
        *[(name, "<u4") for name in ("id", "stack")],
        *[(name, "<u8") for name in ("address", "size", "born", "died", "request")],
        ("scale", "<f4"),
        *[(name, "<u4") for name in ("requests_seen", "thread")],
        *[(name, "u1") for name in ("kind", "flags", "resident", "device")],
    ]
)
REQUEST = np.dtype(
    [
        *[(name, "<u8") for name in ("handle", "began", "ended", "step")],
        ("label", "<u4"),
        *[(name, "u1") for name in ("outcome", "flags")],
        ("steps", "<u2"),
        ("id", "S88"),
    ]
)
LABEL = np.dtype([*[(name, "<u8") for name in ("ok", "error", "aborted", "key")], ("name", "S112")])
_FORMAT_1_LABEL = np.dtype([("ok", "<u8"), ("error", "<u8"), ("name", "S112")])
TICK = np.dtype([("time", "<u8"), ("ok", "<u8"), ("error", "<u8"), ("label", "<u4"), ("aborted", "<u4")])
NODE = np.dtype([("id", "<u4"), ("parent", "<u4"), ("frame", "<u8")])
EVENT = np.dtype([*[(name, "<u8") for name in ("time", "a", "b", "c", "request")], ("type", "<u4"), ("stack", "<u4")])


class _Table(enum.IntEnum):
    LIVE_ROWS = 1
    LIVE_REQUESTS = 2
    LABELS = 3
    DEAD_ROWS = 4
    ENDED_REQUESTS = 5
    NODES = 6
    TICKS = 7
    EVENTS = 8
    TEXTS = 9


class TextType(enum.IntEnum):
    MODULE = 1
    FRAME = 2
    WARNING = 3
    SEGMENT = 4


class Text(NamedTuple):
    type: int
    key: int
    number: int
    first: str
    second: str


@dataclass
class Image:
    path: Path
    header: Header
    rows: Array
    requests: Array
    """And steps, in the order of their handles."""
    labels: Array
    ticks: Array
    nodes: Array
    events: Array
    texts: list[Text]
    damaged: bool


def joined(parts: Sequence[Array], dtype: np.dtype[Any]) -> Array:
    """As bytes, since numpy would copy structures one field at a time."""
    parts = [part for part in parts if len(part)] or [np.zeros(0, dtype)]
    return parts[0] if len(parts) == 1 else np.concatenate([part.view(np.uint8) for part in parts]).view(dtype)


def blocks(count: int) -> Iterator[slice]:
    """Going field by field through a large table is several times faster in pieces that fit the cache."""
    return (slice(start, start + 8192) for start in range(0, count, 8192))


def columns(table: Array, index: Array, *names: str) -> list[Array]:
    found = [np.empty(len(index), table.dtype[name]) for name in names]
    for block in blocks(len(index)):
        part = table.take(index[block])
        for column, name in zip(found, names, strict=True):
            column[block] = part[name]
    return found


class _Chunks:
    def __init__(self, data: bytes, first: int) -> None:
        self.by_table: dict[int, list[memoryview]] = defaultdict(list)
        at, view = first, memoryview(data)
        while first >= header.BYTES and (chunk := chunks.parse(view[at:], at)) and chunk.end <= len(data):
            whole = chunk.table in (_Table.LIVE_ROWS, _Table.LIVE_REQUESTS)
            start = at + chunks.HEAD_BYTES
            self.by_table[chunk.table].append(view[start : chunk.end if whole else start + chunk.used])
            at = chunk.end
        # What follows is spare, and all zeros but for the size of a chunk that was about to be begun.
        self.damaged = first < header.BYTES or any(view[at : at + 4]) or bool(np.frombuffer(view[at + 8 :], "u1").any())

    def parts(self, dtype: np.dtype[Any], *tables: _Table) -> list[Array]:
        return [np.frombuffer(part, dtype, len(part) // dtype.itemsize) for t in tables for part in self.by_table[t]]

    def records(self, dtype: np.dtype[Any], *tables: _Table) -> Array:
        return joined(self.parts(dtype, *tables), dtype)

    def texts(self) -> Iterator[Text]:
        for part in map(bytes, self.by_table[_Table.TEXTS]):
            at = 0
            while at + 16 <= len(part):
                key, number, type, size = struct.unpack_from("<QiHH", part, at)
                first, _, rest = part[at + 16 : at + size].partition(b"\0")
                yield Text(type, key, number, header.text(first), header.text(rest))
                at += max(size, 16)


def _rows_at_rest(chunks: _Chunks) -> Array:
    """A kill may fall between logging a row and clearing its slot. Only the log's last row can be so."""
    logged = chunks.parts(ROW, _Table.DEAD_ROWS)
    last = next((part[-1] for part in reversed(logged) if len(part)), np.zeros(1, ROW)[0])
    live = []
    for part in chunks.parts(ROW, _Table.LIVE_ROWS):
        filled = (part["id"] != 0) & ((part["id"] != last["id"]) | (part["born"] != last["born"]))
        live.append(part if filled.all() else part[filled])
    return joined(live + logged, ROW)


def _rows_in_motion(earlier: _Chunks, later: _Chunks) -> Array:
    """A slot that a running process changed while it was copied is left out: its row is not old."""
    live, logged = earlier.records(ROW, _Table.LIVE_ROWS), later.records(ROW, _Table.DEAD_ROWS)
    again = later.records(ROW, _Table.LIVE_ROWS)[: len(live)]
    live = live[: len(again)]
    steady = again[(live["id"] == again["id"]) & (live["born"] == again["born"]) & (again["id"] != 0)]
    return joined([steady[~np.isin(steady["id"], logged["id"])], logged], ROW)


def _labels(chunks: _Chunks, format: int) -> Array:
    stored = chunks.records(_FORMAT_1_LABEL if format == 1 else LABEL, _Table.LABELS)
    labels = np.zeros(len(stored), LABEL)
    for name in stored.dtype.names or ():
        labels[name] = stored[name]
    return labels


def _contents(path: Path, first_chunk: int) -> bytes:
    """Up to a little past the last chunk. It is copied: if its process cut it short, a mapping would be a SIGBUS."""
    with open(path, "rb") as file:
        end = max((chunk.end for chunk in chunks.walk(file.fileno(), first_chunk)), default=header.BYTES)
        return file.read(min(end + chunks.LARGEST, path.stat().st_size))


def read(path: Path, running: bool) -> Image | None:
    with open(path, "rb") as file:
        found = header.parse(file.read(header.BYTES))
    if not found:
        return None
    earlier = _Chunks(_contents(path, found.first_chunk), found.first_chunk)
    later = _Chunks(_contents(path, found.first_chunk), found.first_chunk) if running else earlier
    requests = later.parts(REQUEST, _Table.ENDED_REQUESTS, _Table.LIVE_REQUESTS)
    all_requests = joined(requests + earlier.parts(REQUEST, _Table.LIVE_REQUESTS) * running, REQUEST)
    handles, first = np.unique(all_requests["handle"], return_index=True)
    return Image(
        path,
        found,
        _rows_in_motion(earlier, later) if running else _rows_at_rest(earlier),
        all_requests.take(first[handles != 0]),
        _labels(earlier, found.format),
        earlier.records(TICK, _Table.TICKS).copy(),
        later.records(NODE, _Table.NODES).copy(),
        later.records(EVENT, _Table.EVENTS).copy(),
        list(later.texts()),
        later.damaged and not running,
    )
