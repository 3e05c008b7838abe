"""The start of a heap walk's file: struct lb_walk_result in preload/core/format.h."""

import contextlib
from pathlib import Path
from typing import NamedTuple

from . import layout

COPY_NAME = layout.COPY_NAME.decode()
BYTES = layout.WALK_RESULT.size

_SLOTS = 3


class WalkHeader(NamedTuple):
    state: int
    began: int
    ended: int
    pause: int
    cpu: int
    """The CPU time that the heap walk took. This and the three fields before it are in nanoseconds."""
    own_bytes: int
    arrow_bytes: int
    """The bytes that Arrow has in use, by its own count; -1 if it is not loaded."""
    flags: int
    reached: int
    held_count: int
    hop_count: int
    text_bytes: int
    frozen: int
    """How many objects gc.freeze() hides from the collector."""


_FIELDS = layout.WALK_RESULT.reader(*WalkHeader._fields)


def files_of(image: Path) -> list[Path]:
    return [image.with_name(f"{image.name}.look{slot}") for slot in range(_SLOTS)]


def parse(raw: bytes) -> WalkHeader | None:
    is_one = len(raw) >= BYTES and raw.startswith(layout.WALK_MAGIC)
    return WalkHeader._make(_FIELDS.unpack_from(raw)) if is_one else None


def read(path: Path) -> WalkHeader | None:
    with contextlib.suppress(OSError), open(path, "rb", buffering=0) as file:
        return parse(file.read(BYTES))
    return None
