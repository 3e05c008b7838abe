"""Keeps a capture within --rolling: divides the size up, and decides when and how hard to compact.

| Sixteenths of the size | Used for |
| 9 | What the shims write, processes that have ended, and the names that reports keep |
| 2 + 2 | Running processes' archives, and the next copy of one |
| 2 + 1 | The journal, and its next copy |
"""

import time
from pathlib import Path

from ...capture.format import journal
from ...capture.format.folder import ARCHIVE_SUFFIX, PROCESSES
from ...sizes import KIB, MIB
from ..control import Control
from ..watching.process_files import Images
from .ended_processes import sizes
from .helper import Json

_SHIMS_SHARE = 9 / 16
_ARCHIVES_SHARE = 2 / 16
_BACKLOG_SHARE = 1 / 8
"""A compaction is due when the logs that have filled since the last one take this share of the size."""
_LARGEST_BACKLOG = 8 * MIB
"""However large the size is, a compaction is due when they take this many bytes."""
_LEAST_BACKLOG = 64 * KIB
"""A process's logs are not worth compacting until this many new bytes have filled."""
_BYTES_FOR_A_LIVE_ROW = 1024
"""One live row is kept for each this many bytes of the size.
The row itself is much smaller, but its request and its stack have to be kept with it."""
_BYTES_FOR_A_DEAD_ROW = 2048
"""The same for the rows of freed blocks, of which half as many are kept."""
_MOST_LIVE_ROWS = 100_000
"""The most live rows that are kept, however large the size is. Busy processes share them equally."""
_MOST_DEAD_ROWS = 50_000
"""The same for the rows of freed blocks."""
_LEAST_ROWS = 256
"""Each process may keep this many rows of either sort, however many processes share the size."""
_LEAST_DETAIL = 1 / 32
"""When the archives fill up, the numbers of rows are scaled down, but by no more than this factor."""
_TOO_OFTEN = 20
"""If compactions come fewer seconds apart than this, sampling is made coarser, as each one starts a helper."""
_SELDOM = 90
"""After this many seconds without a compaction, sampling may be made finer again."""
_FINEST = 16 * KIB
"""The lowest value of the floor that the recorder puts under the shims' sampling interval."""
_COARSEST = 2 * MIB
"""The highest value of that floor."""


class Rolling:
    def __init__(self, folder: Path, size: int, control: Control, images: Images) -> None:
        self._folder, self._size, self._control, self._images = folder, size, control, images
        self._filled: dict[str, int] = {}
        self._filled_when_compacted: dict[str, int] = {}
        self._busy, self._has_a_gap = 1, False
        self._detail, self._least_interval = 1.0, _FINEST
        self._compacted_at = self._interval_changed_at = time.monotonic()
        self._compactions = 0
        self._room_when_counted = 0.0
        self._set_limits()
        self.count_room()

    def _rows_each(self, bytes_for_one: int, most: int) -> int:
        return max(round(min(self._size / bytes_for_one, most) * self._detail / self._busy), _LEAST_ROWS)

    def _set_limits(self) -> None:
        self._control.set_limits(self._rows_each(_BYTES_FOR_A_LIVE_ROW, _MOST_LIVE_ROWS), self._least_interval)

    def _archived_bytes(self, files: dict[str, int]) -> int:
        return sum(files.get(name + ARCHIVE_SUFFIX, 0) for name in self._filled)

    def count_room(self) -> None:
        """Recounts the disk space that the shims may still use, from the sizes of the files.
        The old figure is read first, so that a file that grows meanwhile is counted twice rather than not at all."""
        room, files = self._control.room(), sizes(self._folder / PROCESSES)
        others = sizes(self._folder) | sizes(self._folder / "symbols")
        used = sum(files.values()) + sum(others.values()) - others.get(journal.NAME, 0)
        left = self._size * _SHIMS_SHARE - used + min(self._archived_bytes(files), self._size * _ARCHIVES_SHARE)
        self._control.take(round(room - left))
        self._room_when_counted = left

    def has_lost_much_room(self) -> bool:
        """Whether much room has been used since it was last counted, as happens when many children come and go."""
        return self._control.room() < self._room_when_counted - self._size * _BACKLOG_SHARE / 2

    def follow(self, pids: list[int]) -> None:
        headers = {
            path.name: found for pid in pids if (path := self._images.path(pid)) and (found := self._images.header(pid))
        }
        self._filled = {name: found.filled for name, found in headers.items()}
        self._filled_when_compacted = {name: self._filled_when_compacted.get(name, 0) for name in headers}
        self._has_a_gap = any(found.gap_since for found in headers.values())
        self._busy = max(sum(filled > _LEAST_BACKLOG for filled in self._filled.values()), 1)
        if time.monotonic() > max(self._compacted_at, self._interval_changed_at) + _SELDOM and not self.is_due():
            self._change_interval(1 / 2)
        self._set_limits()

    def _backlogs(self) -> dict[str, int]:
        return {name: filled - self._filled_when_compacted[name] for name, filled in self._filled.items()}

    def is_due(self) -> bool:
        backlog = sum(one for one in self._backlogs().values() if one >= _LEAST_BACKLOG)
        most = min(self._size * _BACKLOG_SHARE, _LARGEST_BACKLOG)
        return backlog >= (most / 4 if self._has_a_gap or self._control.room() < most else most)

    def _change_interval(self, factor: float) -> None:
        self._least_interval = round(min(max(self._least_interval * factor, _FINEST), _COARSEST))
        self._interval_changed_at = time.monotonic()

    def cannot_compact(self) -> None:
        """Makes sampling coarser, so that the remaining room lasts until compaction is possible again."""
        if time.monotonic() > self._interval_changed_at + _TOO_OFTEN:
            self._change_interval(2)

    def order(self) -> Json:
        filled = {name: self._filled[name] for name, backlog in self._backlogs().items() if backlog >= _LEAST_BACKLOG}
        dead_rows = self._rows_each(_BYTES_FOR_A_DEAD_ROW, _MOST_DEAD_ROWS)
        return {"filled": filled, "dead_rows": dead_rows, "detail": self._detail * min(self._size / (32 * MIB), 1)}

    def take_in(self, order: Json) -> None:
        """Adjusts the sampling interval and the level of detail after a compaction.
        The first two compactions come quickly because start-up logs a lot, so they do not make sampling coarser."""
        self._filled_when_compacted |= order["filled"]
        self._compactions += 1
        if time.monotonic() < self._compacted_at + _TOO_OFTEN and self._compactions > 2:
            self._change_interval(2)
        self._compacted_at = time.monotonic()
        fullness = self._archived_bytes(sizes(self._folder / PROCESSES)) / (self._size * _ARCHIVES_SHARE)
        if fullness > 3 / 4:
            self._detail = max(self._detail / 2, _LEAST_DETAIL)
        elif fullness < 1 / 2:
            self._detail = min(self._detail * 1.25, 1)
