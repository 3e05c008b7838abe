"""The first page of a process image's file: struct lb_header in preload/core/format.h."""

import enum
import struct
from typing import NamedTuple

BYTES = 4096
STOPPING_AT = 40

_MAGIC = b"LEAKBLAM"
_LAYOUT = struct.Struct("<8s4I9QiIIIQQ12q12Q192s512s3072s")


class Kind(enum.IntEnum):
    HEAP = 0
    PYTHON = 1
    MMAP = 2
    PINNED = 3
    DEVICE = 4
    SHM = 5
    ARENA = 6
    ALLOCATOR = 7
    JVM = 8
    SHM_POOL = 9
    TENSORS = 10


class Notice(enum.IntFlag):
    UNKNOWN_PYTHON = 1
    OWN_MALLOC = 2
    ATTACHED = 4


class Header(NamedTuple):
    format: int
    pid: int
    ppid: int
    notices: int
    started: int
    start_ticks: int
    stopping: int
    ended: int
    dropped: int
    interval: int
    first_request: int
    last_request: int
    requests: int
    exit_code: int
    python: int
    forked: int
    first_chunk: int
    full_since: int
    detached: int
    live: tuple[int, ...]
    allocated: tuple[int, ...]
    allocator: str
    executable: str
    command: list[str]


def text(raw: bytes) -> str:
    return raw.partition(b"\0")[0].decode(errors="replace")


def parse(page: bytes) -> Header | None:
    """None for a file whose process has yet to fill it in, or that is not ours."""
    if len(page) < BYTES or not page.startswith(_MAGIC):
        return None
    fields = _LAYOUT.unpack_from(page)
    command = fields[46].rstrip(b"\0").decode(errors="replace").split("\0")
    return Header._make((*fields[1:20], fields[20:32], fields[32:44], text(fields[44]), text(fields[45]), command))
