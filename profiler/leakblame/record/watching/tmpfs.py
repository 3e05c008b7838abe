"""Files on a tmpfs, which are memory. /dev/shm is followed apart, as shared memory. No file's name is recorded."""

import contextlib
import itertools
import os
import time
from collections.abc import Iterator
from pathlib import Path

from ...capture.format.journal import Journal
from ...linux import procfs
from .milestones import Milestones

_NOT_FOR_FILES = ("/dev/", "/proc/", "/sys/")
_LEAST_GROWTH = 1 << 20
_MOST_MOUNTS = 32
_MOST_VISITED = 10_000
_MOST_LISTED = 512
_MOUNTS_LAST = 10
"""The seconds for which the list of mounts is used before it is read again."""


def _files_under(folder: str, device: int, leaving_out: os.stat_result | None) -> Iterator[os.stat_result]:
    waiting = [folder]
    while waiting:
        with contextlib.suppress(OSError), os.scandir(waiting.pop()) as entries:
            for entry in entries:
                with contextlib.suppress(OSError):
                    info = entry.stat(follow_symlinks=False)
                    if info.st_dev == device and not (leaving_out and os.path.samestat(info, leaving_out)):
                        waiting += [entry.path] * entry.is_dir(follow_symlinks=False)
                        yield info


class TmpfsWatch:
    def __init__(self, journal: Journal, capture: Path, root: str) -> None:
        self._journal, self._capture, self._root, self._started = journal, capture, root, time.time()
        self._mounts: dict[int, str] = {}
        self._mounts_read_at = float("-inf")
        self._used: dict[int, int] = {}
        self._milestones = Milestones(_LEAST_GROWTH)

    def measure(self, pid: int) -> None:
        """Journals how full each tmpfs that this process sees is, where that has changed."""
        if time.monotonic() > self._mounts_read_at + _MOUNTS_LAST and (mounts := procfs.memory_filesystems(pid)):
            wanted = (one for one in mounts.items() if not f"{one[1]}/".startswith(_NOT_FOR_FILES))
            self._mounts, self._mounts_read_at = dict(itertools.islice(wanted, _MOST_MOUNTS)), time.monotonic()
        rows = []
        for device, point in self._mounts.items():
            with contextlib.suppress(OSError):
                rows.append(self._figures(device, point))
        if any(abs(used - self._used.get(device, -_LEAST_GROWTH)) > _LEAST_GROWTH / 8 for device, used, *_ in rows):
            self._used = {device: used for device, used, *_ in rows}
            self._journal.write("tmpfs", mounts=rows)
        for device, used, *_ in rows:
            if self._milestones.is_due(device, used):
                self._list_new_files(device, self._mounts[device])

    def _figures(self, device: int, point: str) -> list[int]:
        """The device, its used bytes without the capture's, its size and its number of files."""
        info = os.statvfs(self._root + point)
        used = (info.f_blocks - info.f_bfree) * info.f_frsize
        if self._capture.stat().st_dev == device:
            used -= sum(one.st_blocks * 512 for one in _files_under(str(self._capture), device, None))
        return [device, used, info.f_blocks * info.f_frsize, info.f_files - info.f_ffree]

    def _list_new_files(self, device: int, point: str) -> None:
        """Journals the inode and size of some files that were written while recording. The shim's events say which of
        those are the server's."""
        with contextlib.suppress(OSError):
            visited = itertools.islice(_files_under(self._root + point, device, self._capture.stat()), _MOST_VISITED)
            new = [
                [one.st_ino, one.st_blocks * 512] for one in visited if one.st_ctime >= self._started and one.st_blocks
            ]
            self._journal.write("tmpfs-files", device=device, mount=point, files=new[:: len(new) // _MOST_LISTED + 1])
