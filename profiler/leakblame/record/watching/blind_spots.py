"""Notices when something is not being recorded, and reports it at once in the journal and on stderr."""

import contextlib
import os
import time
from math import inf
from pathlib import Path

from ...capture.format.header import Header, cause_of_gap
from ...capture.format.journal import Journal
from ...capture.format.layout import NO_ROOM_LEFT
from ...linux import clock, procfs
from .. import stderr, unsupported_programs
from ..control import Control

_QUIET_SECONDS = 60
_MOST_UNSEEN = 20
_SURELY_SAMPLED = 8 << 20
"""A process that has grown by this many bytes must have had an allocation sampled."""


class BlindSpotWatch:
    def __init__(
        self, folder: Path, journal: Journal, budget: Control | None, is_parent: bool, is_rolling: bool
    ) -> None:
        """`is_parent` is False for an attach, where a process has no shim until it is given one."""
        self._folder, self._journal, self._budget, self._is_parent = folder, journal, budget, is_parent
        self._is_rolling, self._has_no_room = is_rolling, False
        self._said_at: dict[str, float] = {}
        self._unseen_programs: set[str] = set()
        self._has_shim: dict[int, bool] = {}
        self._first_resident: dict[int, float] = {}
        self._gaps: dict[int, bool] = {}
        """The PIDs that are in a gap, and whether each gap was reported on stderr."""

    @property
    def is_recording(self) -> bool:
        is_writing = not (self._has_no_room or self._journal.is_full or self._journal.error) and self._folder.is_dir()
        return is_writing and not self._gaps

    def say(self, text: str, topic: str = "", again_after: float = inf) -> bool:
        """Writes `text` to stderr, and returns whether it did. stderr is shared with the server's log, so a topic is
        repeated only after `again_after` seconds."""
        topic, now = topic or text, time.monotonic()
        if topic in self._said_at and now < self._said_at[topic] + again_after:
            return False
        self._said_at[topic] = now
        stderr.say(text)
        return True

    def _say_stopped(self, what: str, cause: str, topic: str = "") -> bool:
        """Reports that some recording has stopped, and returns whether a line was written.
        Many workers that stop for the same cause get only one line."""
        text = f"recording of {what} has stopped, as {cause}. The server runs on."
        return self.say(text, topic or cause, _QUIET_SECONDS)

    def note_obstacle(self, program: str, obstacle: unsupported_programs.Obstacle) -> None:
        if program not in self._unseen_programs and len(self._unseen_programs) < _MOST_UNSEEN:
            self._unseen_programs.add(program)
            self._journal.write("unseen", program=program, reason=obstacle.reason)
            if self._is_parent:
                self.say(f"{program} runs unrecorded: {obstacle.reason}.")

    def note_new_program(self, pid: int) -> None:
        self._has_shim.pop(pid, None)
        with contextlib.suppress(OSError):
            if obstacle := unsupported_programs.find_obstacle(f"/proc/{pid}/exe"):
                self.note_obstacle(os.readlink(f"/proc/{pid}/exe"), obstacle)

    def note_mappings(self, pid: int, has_shim: bool) -> None:
        """Notes whether the process has the shim mapped, and journals it once if not.
        The maps are read again after the time is taken, so that a shim that was just loading has a later start time."""
        now = clock.now()
        if has_shim:
            self._has_shim[pid] = True
        elif (
            self._has_shim.get(pid, True) and (maps := procfs.read(f"/proc/{pid}/maps")) and b"libleakblame" not in maps
        ):
            self._has_shim[pid] = False
            self._journal.write("shimless", time=now, pid=pid)

    def follow(self, pid: int, name: str, header: Header | None, resident: int = 0) -> None:
        if header is None:
            self._follow_without_file(pid, name, resident)
        elif header.gap_since and header.growth_error and pid not in self._gaps:
            self._gaps[pid] = self._say_stopped(f"{name} ({pid})", cause_of_gap(header.growth_error, self._is_rolling))
        elif not header.gap_since and self._gaps.pop(pid, False):
            self.say(f"recording of {name} ({pid}) has resumed.", "resumed", again_after=0)

    def _follow_without_file(self, pid: int, name: str, resident: int) -> None:
        """Warns if a process is growing and has no capture file.
        A forked child makes its file at its first sample, so one that grows without a file has failed to make it."""
        is_expected = self._is_parent and self._has_shim.get(pid)
        if is_expected and resident > self._first_resident.setdefault(pid, resident) + _SURELY_SAMPLED:
            self._first_resident[pid] = inf
            text = f"{name} ({pid}) is growing, and could not make its file. The server runs on."
            self.say(text, "no file", _QUIET_SECONDS)

    def forget(self, pid: int) -> None:
        for table in (self._has_shim, self._first_resident, self._gaps):
            table.pop(pid, None)

    def check_capture(self) -> None:
        """Reports what no process's header shows: no room, a full or failing journal, or a removed capture."""
        if self._budget and not self._is_rolling and not self._has_no_room and self._budget.is_spent():
            self._has_no_room = True
            self._journal.write("no-room")
            self._say_stopped("new memory", cause_of_gap(NO_ROOM_LEFT))
        if self._journal.is_full:
            self.say("the watcher's share of the capture is spent, so it records no more. The server runs on.")
        if self._journal.error:
            self._say_stopped("the ledger", cause_of_gap(self._journal.error), topic="journal")
        if not self._folder.is_dir():
            self.say("recording has stopped, as the capture was removed. The server runs on.")
