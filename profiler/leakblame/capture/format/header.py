"""The first page of a process image's file: struct lb_header in preload/core/format.h."""

import errno
import os
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from . import layout, older_formats

BYTES = layout.HEADER.size

_FORMAT = layout.HEADER.reader("format")
_FIELDS = layout.HEADER.reader(*layout.HEADER.fields)
_WALK_COUNTERS = layout.WALK_CONTROL.reader("asked", "answered", "error", "modules", "taken")
_WALK_REFUSALS = {
    0: None,
    layout.OWN_FILTER: "seccomp",
    layout.NEAR_LIMIT: "near-limit",
    layout.LONG_PAUSE: "long-pause",
    layout.FEW_TASKS: "few-tasks",
}
_CAUSES = {
    0: "its file could not grow",
    layout.NO_ROOM_LEFT: "--max-size was reached",
    errno.ENOSPC: "the disk was full",
    errno.EMFILE: "it had no free descriptor",
    errno.EFBIG: "it reached its limit on the size of files",
    errno.ENOMEM: "it had no address space left",
    errno.ETIMEDOUT: "the recorder did not answer",
    errno.ECONNREFUSED: "the recorder could not be reached",
    errno.ENOENT: "its file was removed",
    errno.ESTALE: "its file was replaced",
}


class WalkCounters(NamedTuple):
    asked: int = 0
    answered: int = 0
    error: int = 0
    modules: int = 0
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
    most_in_flight: int
    walks: WalkCounters
    filled: int
    forgotten: int
    connections: int
    steps: int
    continued: int
    length: int
    """The bytes up to the end of the last chunk, plus 1 if an end mark follows. It is 0 before format 3."""
    registered: int
    """The bytes of the process's own memory that it has asked CUDA to pin."""


def text(raw: bytes) -> str:
    return raw.partition(b"\0")[0].decode(errors="replace")


def parse(page: bytes) -> Header | None:
    """The header in a file's first page. None for a file whose process has yet to fill it in, or that is not ours."""
    if len(page) < BYTES or not page.startswith(layout.MAGIC):
        return None
    (format,) = _FORMAT.unpack_from(page)
    start, end_now = layout.HEADER.offset("command"), layout.HEADER.offset("most_in_flight")
    end = older_formats.END_OF_COMMAND.get(format, end_now)
    values = iter(_FIELDS.unpack(page[:end_now] + bytes(end - end_now) + page[end:BYTES]))
    fields: dict[str, Any] = {
        name: next(values) if field.items == 1 else tuple(islice(values, field.items))
        for name, field in layout.HEADER.fields.items()
    }
    del fields["magic"]
    fields["allocator"], fields["executable"] = text(fields["allocator"]), text(fields["executable"])
    fields["command"] = page[start:end].rstrip(b"\0").decode(errors="replace").split("\0")
    fields["walks"] = WalkCounters._make(_WALK_COUNTERS.unpack(fields["walks"]))
    return Header(**fields)


def read(path: Path) -> Header | None:
    with open(path, "rb", buffering=0) as file:
        return parse(file.read(BYTES))


def cause_of_gap(growth_error: int, is_rolling: bool = False) -> str:
    if is_rolling and growth_error == layout.NO_ROOM_LEFT:
        return "--rolling had no room left"
    return _CAUSES.get(growth_error) or f"its file could not grow ({os.strerror(growth_error)})"
