"""Finds the shared memory segments that no process has open or mapped, and removes them.

Removing a segment that is in use breaks its server, so whenever there is doubt it is treated as in use.
"""

import contextlib
import fcntl
import fnmatch
import os
import signal
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ...errors import LeakblameError
from ...linux import procfs
from . import segment_users

_HOST_PID_NAMESPACE = "pid:[4026531836]"


@dataclass
class Entry:
    key: segment_users.Key
    name: str
    path: str
    bytes: int
    age: float
    linked: bool
    holders: list[int]
    is_open: bool | None = None
    """Whether the kernel says that any process has the segment open or mapped; None if it would not say."""
    action: str = ""

    @property
    def orphan(self) -> bool:
        return self.linked and not self.holders and not self.is_open

    @property
    def state(self) -> str:
        if self.is_open and not self.holders:
            return "held by a hidden process"
        return "orphan" if self.orphan else "" if self.linked else "unlinked, still held"

    def as_json(self) -> dict[str, object]:
        fields = {name: getattr(self, name) for name in ("name", "bytes", "holders", "orphan", "linked")}
        return fields | {"age_seconds": round(self.age, 1), "removed": self.action == "removed"}


def _is_open_anywhere(path: str) -> bool | None:
    """Whether any process, in any namespace, has the file open or mapped.

    The kernel grants a write lease only if none has. Returns None if it refuses for another reason: only the file's
    owner, or root, may take a lease.
    """
    signal.signal(signal.SIGIO, signal.SIG_IGN)  # sent if someone opens the file while we hold the lease
    try:
        fd = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    except OSError as error:
        return True if isinstance(error, BlockingIOError) else None
    try:
        fcntl.fcntl(fd, fcntl.F_SETLEASE, fcntl.F_WRLCK)
    except OSError as error:
        return True if isinstance(error, BlockingIOError) else None
    finally:
        os.close(fd)
    return False


class Survey:
    def __init__(self, folder: Path, patterns: Sequence[str]) -> None:
        self._folder = os.path.realpath(folder)
        if not os.path.isdir(self._folder) or not os.access(self._folder, os.R_OK | os.X_OK):
            raise LeakblameError(f"cannot list {folder}: it is not a folder that you may read. Check --dir.")
        segments = dict(segment_users.named(self._folder))
        if self._folder == segment_users.SHM:
            segments.update(segment_users.system_v())
        closed = self._add_holders(segments)
        now = time.time()
        entries = (
            Entry(
                key,
                one.name.removeprefix(f"{self._folder}/"),
                one.name,
                one.bytes,
                max(now - (one.changed or now), 0),
                one.linked,
                one.holders,
            )
            for key, one in segments.items()
        )
        matching = (
            e for e in entries if not patterns or any(e.name == p or fnmatch.fnmatchcase(e.name, p) for p in patterns)
        )
        self.entries = sorted(matching, key=lambda entry: (-entry.bytes, entry.name))
        for entry in self._removable():
            entry.is_open = _is_open_anywhere(entry.path)
        self.blind_spots = self._blind_spots(closed)

    def _removable(self) -> list[Entry]:
        """The orphans that we may remove. System V segments are listed, and left to ipcrm."""
        return [entry for entry in self.entries if entry.orphan and entry.key[0] != segment_users.SYSTEM_V]

    def _add_holders(self, segments: dict[segment_users.Key, segment_users.Segment]) -> list[int]:
        """Adds each segment's holders to it, and returns the PIDs that we may not inspect.
        It matches by device and inode, since a holder may know the folder by another path."""
        closed = []
        for pid in sorted(procfs.pids()):
            try:
                for key, held in segment_users.held_by(pid, ("/",)).items():
                    if key in segments or (not held.linked and held.name.startswith(f"{self._folder}/")):
                        segments.setdefault(key, held).holders.append(pid)
            except OSError:
                found = procfs.stat(pid)
                closed += [pid] if found and found.state != "Z" and 2 not in (pid, found.ppid) else []
        return closed

    def _blind_spots(self, closed: list[int]) -> list[str]:
        """Returns the reasons why a user of a segment may have been missed, in words for the report.
        The list is empty if the kernel has confirmed that none of the orphans is open."""
        if all(entry.is_open is False for entry in self._removable()):
            return []
        spots = [f"{len(closed)} processes are another user's (run as root)"] if closed else []
        if os.readlink("/proc/self/ns/pid") != _HOST_PID_NAMESPACE:
            spots.append("this is a container, and one in another PID namespace may share the folder")
        elif b"hidepid" in procfs.read("/proc/self/mountinfo") and os.geteuid():
            spots.append("/proc hides other users' processes (run as root)")
        return spots

    def clean(self, min_age: float, dry_run: bool) -> None:
        for entry in self._removable():
            if entry.age < min_age:
                entry.action = "orphan, too young"
            elif dry_run:
                entry.action = "would be removed"
            else:
                self._remove(entry, min_age)

    @staticmethod
    def _remove(entry: Entry, min_age: float) -> None:
        """Unlinks the segment if it is still the same file, old enough and not open.
        These are checked again here, because they may have changed since the survey."""
        try:
            with contextlib.suppress(FileNotFoundError):
                info = os.lstat(entry.path)
                untouched = (info.st_dev, info.st_ino) == entry.key and time.time() - info.st_ctime >= min_age
                if untouched and not _is_open_anywhere(entry.path):
                    os.unlink(entry.path)
                    entry.action = "removed"
        except OSError as error:
            entry.action = f"not removed: {error.strerror}"
