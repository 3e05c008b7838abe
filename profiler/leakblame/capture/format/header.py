"""The first page of a process image's file: struct lb_header in preload/core/format.h."""

import enum
import errno
import os
import struct
from pathlib import Path
from typing import NamedTuple

BYTES = 4096
WALKS_AT = BYTES - 32
"""The offset of the words about walks. Format 1 has more of the command there."""
NO_ROOM_LEFT = 1000
"""Stands in place of an errno when the capture has reached its size."""

_MAGIC = b"LEAKBLAM"
_LAYOUT = struct.Struct("<8s3I2H9QiIIIQQ12q12Q192s512s3072s")
_WALKS = struct.Struct("<I12xIII4x")
_COUNTS, _SIZES = struct.Struct("<5Q"), struct.Struct("<2Q")
_WALK_REFUSALS = {0: None, 1001: "seccomp", 1002: "near-limit", 1003: "long-pause", 1004: "few-tasks"}
_CAUSES = {
    0: "its file could not grow",
    NO_ROOM_LEFT: "--max-size was reached",
    errno.ENOSPC: "the disk was full",
    errno.EMFILE: "it had no free descriptor",
    errno.EFBIG: "it reached its limit on the size of files",
    errno.ENOMEM: "it had no address space left",
    errno.ETIMEDOUT: "the recorder did not answer",
    errno.ECONNREFUSED: "the recorder could not be reached",
    errno.ENOENT: "its file was removed",
    errno.ESTALE: "its file was replaced",
}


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
    OWN = 11
    POOLED = 12
    CUDA_OBJECT = 13


class Notice(enum.IntFlag):
    UNKNOWN_PYTHON = 1
    OWN_MALLOC = 2
    ATTACHED = 4
    HOOKED = 8
    WALKS = 16


class WalkCounters(NamedTuple):
    asked: int = 0
    answered: int = 0
    error: int = 0
    taken: int = 0

    @property
    def refusal(self) -> str | None:
        """Why the last heap walk was not started, or None if it was."""
        return _WALK_REFUSALS.get(self.error, "refused")


class Header(NamedTuple):
    format: int
    pid: int
    ppid: int
    notices: int
    growth_error: int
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
    gap_since: int
    detached: int
    live: tuple[int, ...]
    allocated: tuple[int, ...]
    allocator: str
    executable: str
    command: list[str]
    walks: WalkCounters
    filled: int
    forgotten: int
    connections: int
    steps: int
    continued: int
    length: int
    """The bytes up to the end of the last chunk, plus 1 if an end mark follows. It is 0 before format 3."""
    registered: int
    """The bytes of its own memory that it has had CUDA pin."""


def text(raw: bytes) -> str:
    return raw.partition(b"\0")[0].decode(errors="replace")


def parse(page: bytes) -> Header | None:
    """The header in a file's first page. None for a file whose process has yet to fill it in, or that is not ours."""
    if len(page) < BYTES or not page.startswith(_MAGIC):
        return None
    fields = _LAYOUT.unpack_from(page)
    words, walks, counts = fields[47], WalkCounters(), (0, 0, 0, 0, 0)
    if fields[1] > 1:
        words, walks = words[: -_WALKS.size - _COUNTS.size], WalkCounters._make(_WALKS.unpack_from(page, WALKS_AT))
        counts = _COUNTS.unpack_from(page, WALKS_AT - _COUNTS.size)
    sizes = 0, 0
    if fields[1] > 2:
        words, sizes = words[: -_SIZES.size], _SIZES.unpack_from(page, WALKS_AT - _COUNTS.size - _SIZES.size)
    command = words.rstrip(b"\0").decode(errors="replace").split("\0")
    texts = text(fields[45]), text(fields[46]), command
    return Header._make((*fields[1:21], fields[21:33], fields[33:45], *texts, walks, *counts, *sizes))


def read(path: Path) -> Header | None:
    with open(path, "rb", buffering=0) as file:
        return parse(file.read(BYTES))


def cause_of_gap(growth_error: int, is_rolling: bool = False) -> str:
    if is_rolling and growth_error == NO_ROOM_LEFT:
        return "--rolling had no room left"
    return _CAUSES.get(growth_error) or f"its file could not grow ({os.strerror(growth_error)})"
