"""Reads the file of one process image into arrays. The structures are those of preload/format.h."""

import enum
import struct
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from . import header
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
        *[(name, "<u8") for name in ("handle", "began", "ended", "batch")],
        *[(name, "<u4") for name in ("label", "outcome")],
        ("id", "S88"),
    ]
)
LABEL = np.dtype([("ok", "<u8"), ("error", "<u8"), ("name", "S112")])
TICK = np.dtype([("time", "<u8"), ("ok", "<u8"), ("error", "<u8"), ("label", "<u4"), ("spare", "<u4")])
NODE = np.dtype([("id", "<u4"), ("parent", "<u4"), ("frame", "<u8")])
EVENT = np.dtype([*[(name, "<u8") for name in ("time", "a", "b", "c", "request")], ("type", "<u4"), ("stack", "<u4")])

_CHUNK_HEADER = 64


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
    header: Header
    rows: Array
    requests: Array
    labels: Array
    ticks: Array
    nodes: Array
    events: Array
    texts: list[Text]
    damaged: bool


class _Chunks:
    def __init__(self, data: bytes, first: int) -> None:
        self.by_table: dict[int, list[memoryview]] = defaultdict(list)
        self.damaged = first < header.BYTES
        at, view = first, memoryview(data)
        while not self.damaged and at + _CHUNK_HEADER <= len(data):
            table, size, used = struct.unpack_from("<III", data, at)
            if not table:  # the newest chunk, not yet begun, unless something follows it
                self.damaged = data.count(0, at + 8) != len(data) - at - 8
                break
            self.damaged = table > max(_Table) or size < 4096 or at + size > len(data) or used > size
            if not self.damaged:
                whole = table in (_Table.LIVE_ROWS, _Table.LIVE_REQUESTS)
                self.by_table[table].append(view[at + _CHUNK_HEADER : at + (size if whole else _CHUNK_HEADER + used)])
            at += size

    def records(self, dtype: np.dtype[Any], *tables: _Table) -> Array:
        parts = (part[: len(part) // dtype.itemsize * dtype.itemsize] for t in tables for part in self.by_table[t])
        return np.frombuffer(b"".join(parts), dtype)

    def texts(self) -> Iterator[Text]:
        for part in map(bytes, self.by_table[_Table.TEXTS]):
            at = 0
            while at + 16 <= len(part):
                key, number, type, size = struct.unpack_from("<QiHH", part, at)
                first, _, rest = part[at + 16 : at + size].partition(b"\0")
                yield Text(type, key, number, header.text(first), header.text(rest))
                at += max(size, 16)


def _with_log(live: Array, logged: Array) -> Array:
    """A kill may fall between logging a row and clearing its slot. Only the log's last row can be so."""
    if len(logged):
        live = live[(live["id"] != logged["id"][-1]) | (live["born"] != logged["born"][-1])]
    return np.concatenate([live, logged])


def _still_there(earlier: Array, later: Array, logged: Array) -> Array:
    """A slot that a running process changed while it was copied is left out: its row is not old."""
    later = later[: len(earlier)]
    steady = later[(earlier["id"] == later["id"]) & (earlier["born"] == later["born"]) & (later["id"] != 0)]
    return np.asarray(steady[~np.isin(steady["id"], logged["id"])])


def read(path: Path, running: bool) -> Image | None:
    data = path.read_bytes()
    found = header.parse(data[: header.BYTES])
    if not found:
        return None
    earlier = _Chunks(data, found.first_chunk)
    later = _Chunks(path.read_bytes(), found.first_chunk) if running else earlier
    live, logged = earlier.records(ROW, _Table.LIVE_ROWS), later.records(ROW, _Table.DEAD_ROWS)
    again = later.records(ROW, _Table.LIVE_ROWS) if running else live
    live = _still_there(live, again, logged) if running and len(again) >= len(live) else live[live["id"] != 0]
    requests = later.records(REQUEST, _Table.ENDED_REQUESTS, _Table.LIVE_REQUESTS)
    if running:
        requests = np.concatenate([requests, earlier.records(REQUEST, _Table.LIVE_REQUESTS)])
    handles, first = np.unique(requests["handle"], return_index=True)
    return Image(
        found,
        _with_log(live, logged),
        requests[first[handles != 0]],
        earlier.records(LABEL, _Table.LABELS),
        earlier.records(TICK, _Table.TICKS),
        later.records(NODE, _Table.NODES),
        later.records(EVENT, _Table.EVENTS),
        list(later.texts()),
        later.damaged and not running,
    )
