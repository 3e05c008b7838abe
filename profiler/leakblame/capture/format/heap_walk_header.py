"""The start of a heap walk's file: struct lb_walk_result in preload/core/format.h."""

import enum
import struct
from pathlib import Path
from typing import NamedTuple

COPY_NAME = "leakblame-look"
LONGEST_WALK = 15
"""The most seconds that a heap walk may take."""
CALLED_OFF_AT = 8

_MAGIC = b"LEAKLOOK"
_LAYOUT = struct.Struct("<8s4xI5Qq5I4x")
BYTES = _LAYOUT.size
_SLOTS = 3


class State(enum.IntEnum):
    RUNNING = 0
    DONE = 1
    FAILED = 2
    CALLED_OFF = 3
    UNSUPPORTED = 4


class WalkFlag(enum.IntFlag):
    AT_THE_END = 1
    COMPLETE = 2
    COLLECTOR_IS_ON = 4


class WalkHeader(NamedTuple):
    state: int
    began: int
    ended: int
    pause: int
    cpu: int
    """The CPU time that the heap walk took, in nanoseconds, as are the three fields before."""
    own_bytes: int
    arrow_bytes: int
    """The bytes that Arrow has in use, by its own count; -1 if it is not loaded."""
    flags: int
    reached: int
    held_count: int
    hop_count: int
    text_bytes: int


def files_of(image: Path) -> list[Path]:
    return [image.with_name(f"{image.name}.look{slot}") for slot in range(_SLOTS)]


def parse(raw: bytes) -> WalkHeader | None:
    return WalkHeader._make(_LAYOUT.unpack_from(raw)[1:]) if len(raw) >= BYTES and raw.startswith(_MAGIC) else None
