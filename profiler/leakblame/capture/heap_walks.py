"""Reads the heap walks that a process made: trees of hops, from roots to the blocks that they keep."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from .format import header, heap_walk_header, layout
from .format.heap_walk_header import WalkHeader
from .format.image import Array
from .format.layout import Link, Shape, WalkFlag, WalkState
from .symbols.native import Module, Symbols

NAMED_ROOTS = Shape.MODULE, Shape.THREADS, Shape.FRAME, Shape.ATEXIT, Shape.GLOBAL
"""The roots under which a block has a holder. In format 2, a running frame was a root of its own."""

_HELD, _HOP = np.dtype(layout.HELD.for_numpy()), np.dtype(layout.HOP.for_numpy())
_LARGEST_FILE = 8 << 20
_DEEPEST = 64
_LONGEST_TEXT = 1500


class Hop(NamedTuple):
    """One link on the path from a root to a block: an object, and how its parent refers to it."""

    parent: int
    link: int
    shape: int
    name: str
    """The name under which its parent refers to it, if any. For a native global, this is its symbol."""
    type: str
    scope: str
    """The module, class or function that assigns its children. For a block, the C++ classes on the way to it."""
    file: str
    items: int
    limit: int
    """The most items that the container declares it will hold, or that one written in Python states in an attribute.
    This and `items` are each -1 where they do not apply."""
    is_shared: bool = False
    """Whether the object has more references than a cache's own."""
    roles: int = 0


@dataclass
class HeapWalk:
    process: int
    time: float
    flags: int
    arrow_bytes: int
    hops: list[Hop]
    """The tree of hops. Hop 0 is a placeholder that means no hop, and every hop comes after its parent."""
    held: Array
    """The blocks that were found, each with its hop. A block that has several holders is there once for each `round`.
    `key` is when the block was born, in the file's nanoseconds, or a segment's inode."""
    frozen: int = 0
    seconds: float = 0
    """How long its copy of the process lived."""

    @property
    def is_complete(self) -> bool:
        return bool(self.flags & WalkFlag.COMPLETE)

    def was_running_at(self, time: float) -> bool:
        return self.time <= time <= self.time + self.seconds

    def lineage(self, hop: int) -> list[int]:
        """The numbers of the hops from a root down to `hop`."""
        found = []
        while hop:
            found.append(hop)
            hop = self.hops[hop].parent
        return found[::-1]

    def name_globals(self, symbols: Symbols) -> None:
        for at, hop in enumerate(self.hops):
            if hop.shape == Shape.GLOBAL:
                self.hops[at] = hop._replace(name=symbols.variable(Module(hop.file, hop.scope), hop.items))


def _hops(table: Array, texts: bytes, has_roles: bool) -> list[Hop]:
    places = np.unique([table[name] for name in ("name", "type", "scope", "file")]).tolist()
    text = {at: header.text(texts[at : at + _LONGEST_TEXT]) for at in places}
    hops, depths = [Hop(0, Link.INDIRECT, Shape.UNNAMED, "", "", "", "", -1, -1)], [0]
    for parent, link, shape, is_shared, roles, name, type, scope, file, items, limit in table[1:].tolist():
        if parent >= len(hops) or depths[parent] >= _DEEPEST:
            raise ValueError("the hops do not form a tree")
        words = text[name], text[type], text[scope], text[file]
        hops.append(Hop(parent, link, shape, *words, items, limit, bool(is_shared), roles * has_roles))
        depths.append(depths[parent] + 1)
    return hops


def _read(path: Path) -> tuple[WalkHeader, list[Hop], Array] | None:
    with open(path, "rb", buffering=0) as file:
        raw = file.read(_LARGEST_FILE)
        file.seek(0)
        head = heap_walk_header.parse(raw)
        # A running process may have begun another heap walk in the same file while this one was being read.
        if (
            not head
            or head.state != WalkState.DONE
            or head != heap_walk_header.parse(file.read(heap_walk_header.BYTES))
        ):
            return None
    held = np.frombuffer(raw, _HELD, head.held_count, heap_walk_header.BYTES)
    table = np.frombuffer(raw, _HOP, head.hop_count, heap_walk_header.BYTES + held.nbytes)
    texts = raw[heap_walk_header.BYTES + held.nbytes + table.nbytes :][: head.text_bytes]
    hops = _hops(table, texts, bool(head.flags & WalkFlag.HAS_ROLES))
    return head, hops, held[(held["hop"] > 0) & (held["hop"] < len(hops))]


def read(image: Path, process: int, origin: int, symbols: Symbols) -> Iterator[HeapWalk]:
    """Yields an image's walks, and tells `symbols` which globals will be asked for.
    A heap walk that is unfinished or damaged is left out."""
    for path in heap_walk_header.files_of(image):
        with contextlib.suppress(FileNotFoundError, ValueError):
            if found := _read(path):
                head, hops, held = found
                for hop in hops:
                    if hop.shape == Shape.GLOBAL:
                        symbols.want_variable(Module(hop.file, hop.scope), hop.items)
                began, seconds = (head.began - origin) / 1e9, (head.ended - head.began) / 1e9
                yield HeapWalk(process, began, head.flags, head.arrow_bytes, hops, held, head.frozen, seconds)
