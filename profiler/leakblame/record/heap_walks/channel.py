"""How the recorder asks one process's shim for a heap walk, and reads its answer."""

import contextlib
import os
from pathlib import Path

from ...capture.format import header, heap_walk_header, layout
from ...capture.format.heap_walk_header import WalkHeader
from ...capture.format.layout import WalkState
from ...linux import clock
from .safety import Room

_TEARDOWN = 0.03
"""The seconds that a copy takes to exit after it has written its answer."""


def _read(path: Path, length: int) -> bytes:
    with contextlib.suppress(OSError), open(path, "rb", buffering=0) as file:
        return file.read(length)
    return b""


def _write(path: Path, data: bytes, offset: int) -> None:
    with contextlib.suppress(OSError), open(path, "r+b", buffering=0) as file:
        os.pwrite(file.fileno(), data, offset)


def is_running(head: WalkHeader) -> bool:
    """Whether the heap walk's copy may still be alive.
    A copy that was killed stays marked as running, so the mark is believed only for as long as a copy may live."""
    now = clock.now()
    if head.state == WalkState.RUNNING:
        return 0 <= now - head.began < (layout.WALK_SECONDS + 1) * 1e9
    return 0 <= now - head.ended < _TEARDOWN * 1e9


class Channel:
    def __init__(self, image: Path) -> None:
        self.image = image
        self._last_permission: tuple[bool, Room] | None = None

    def header(self) -> header.Header | None:
        return header.parse(_read(self.image, header.BYTES))

    def heads(self) -> list[WalkHeader]:
        return [head for head in map(heap_walk_header.read, heap_walk_header.files_of(self.image)) if head]

    def is_waiting(self) -> bool:
        """Whether the process has been asked for a heap walk, and has not yet reached a safe point to start it."""
        found = self.header()
        return bool(found and found.walks.asked > found.walks.answered)

    def is_walking(self) -> bool:
        return any(map(is_running, self.heads()))

    def _tell(self, **fields: int) -> None:
        data, offset = layout.WALK_CONTROL.packed(**fields)
        _write(self.image, data, layout.HEADER.offset("walks") + offset)

    def ask(self, room: Room) -> None:
        if found := self.header():
            self._tell(**room._asdict())
            self._tell(asked=(found.walks.answered + 1) & 0xFFFFFFFF)

    def take_back(self) -> None:
        if found := self.header():
            self._tell(asked=found.walks.answered)

    def allow_at_the_end(self, is_allowed: bool, room: Room) -> None:
        if (is_allowed, room) != self._last_permission:
            self._last_permission = is_allowed, room
            self._tell(none_at_the_end=not is_allowed, **room._asdict())

    def call_off(self) -> None:
        for path in heap_walk_header.files_of(self.image):
            _write(path, *layout.WALK_RESULT.packed(is_called_off=1))
