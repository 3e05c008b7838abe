"""Keeps a capture small by folding ended processes, which keeps only their counts, and by thinning the journal.

Both happen with or without --rolling. The recorder does them itself, because they must go on when there is no memory
left for a helper process.
"""

import contextlib
import os
from math import inf
from pathlib import Path

from ...capture.compaction import folding, journal_entries
from ...capture.compaction.folding import Ended
from ...capture.format import folder as capture_folder
from ...capture.format import header
from ...capture.format.folder import PROCESSES
from ...capture.format.header import Header
from ...capture.format.journal import Journal
from ...linux import clock, procfs
from ...sizes import MIB
from ..watching.process_tree import Tree

_KEPT_OF_EACH_SORT = 64
"""How many ended processes of each sort are kept whole: workers and other children, that failed or did not.
Each sort has its own quota, so that many short-lived children cannot push out a worker that crashed."""
_KEPT_WHEN_ROLLING = 16
"""The same quota under --rolling, where they must fit in _ENDED_SHARE of the size."""
_LAST_PROGRAMS = 4
"""How many of its latest programs are kept for a process that keeps calling exec."""
_ENDED_SHARE = 1 / 6
"""The share of a rolling capture that ended processes may take, so that most of it is left for running ones."""
_FIRST_FOLD = 400
"""Without --rolling, nothing is folded until the capture has this many process files, so most runs are kept whole."""
_JOURNAL_SHARE = 1 / 16
"""Under --rolling, the journal is thinned at this share of the size, which is half of the room that it has."""
_LARGEST_WHEN_ROLLING = 2 * MIB
"""Under --rolling, it is thinned at this size at the latest."""
_LARGEST_JOURNAL = 8 * MIB
"""Without --rolling, it is thinned at this size. Otherwise it would grow for as long as the server runs."""
_MOST_DETAIL = 8
"""The highest level of detail for thinning the journal. A higher level keeps more entries."""
_LEAST_DETAIL = 1 / 16
"""The lowest level, at which thinning stops even if the journal is still too large."""


def sizes(folder: Path) -> dict[str, int]:
    found = {}
    for name in procfs.list_folder(str(folder)):
        with contextlib.suppress(OSError):
            found[name] = os.lstat(f"{folder}/{name}").st_size
    return found


def image_of(name: str) -> str:
    """Returns the name of the process's file that a heap walk's file or an archive belongs to."""
    return name.partition(".lb")[0] + ".lb"


class EndedProcesses:
    def __init__(self, path: Path, rolling: int | None, journal: Journal, tree: Tree) -> None:
        self._path, self._rolling, self._journal, self._tree = path, rolling, journal, tree
        self._manifest = capture_folder.read_manifest(path)
        self._folded = folding.Folded()
        self._ended: list[Ended] = []
        self._absent: set[str] = set()
        self._thinned_to, self._detail = 0, float(1 if rolling else _MOST_DETAIL)

    def _needed(self, names: list[str]) -> set[int]:
        """The PIDs that must not be folded: the first process, and those that running processes were forked from.
        A forked child may have inherited its parent's rows."""
        starts = journal_entries.starts_by_pid(names)
        needed = {min(starts, key=lambda pid: min(starts[pid]), default=0)}
        for name in (f"{pid}-{min(starts[pid])}.lb" for pid in self._tree.members if pid in starts):
            with contextlib.suppress(OSError):
                found = header.read(self._path / PROCESSES / name)
                needed |= {found.ppid} if found and found.forked else set()
        return needed

    def _newly_ended(self, names: list[str]) -> list[tuple[Path, Header]]:
        """Returns the files of the processes that have ended since the last call.

        A process must be missing from the tree in two calls in a row, since it may have started after the tree was last
        refreshed. A process in another PID namespace writes a different PID in its file, so it is recognized by its
        start time, to within a tick.
        """
        known = {path.name for one in self._ended for path, _ in one.files}
        members = self._tree.members
        ticks, absent = {one.start_ticks + error for one in members.values() for error in (-1, 0, 1)}, {}
        for name in names:
            with contextlib.suppress(OSError):
                found = None if name in known else header.read(self._path / PROCESSES / name)
                if found and found.start_ticks not in ticks and (found.ended or found.pid not in members):
                    absent[name] = found
        before, self._absent = self._absent, set(absent)
        waiting = {found.pid for name, found in absent.items() if name not in before}
        return [(self._path / PROCESSES / name, found) for name, found in absent.items() if found.pid not in waiting]

    def _replaced(self, names: list[str]) -> list[Ended]:
        """Returns the old programs of running processes that keep reloading themselves with exec.
        Each process's first program and its last few are left out, and so are kept."""
        found = []
        known = {path.name for one in self._ended for path, _ in one.files}
        for pid, starts in journal_entries.starts_by_pid([name for name in names if name not in known]).items():
            for start in sorted(starts)[1:-_LAST_PROGRAMS] if pid in self._tree.members else ():
                with contextlib.suppress(OSError):
                    if image := header.read(path := self._path / PROCESSES / f"{pid}-{start}.lb"):
                        found.append(Ended([(path, image._replace(exit_code=0))]))
        return found

    def fold(self, segments: set[int]) -> int:
        """Folds the ended processes that need not be kept, and returns the bytes that this freed.
        `segments` are the inodes of the shared memory segments that still exist."""
        listed = procfs.list_folder(str(self._path / PROCESSES))
        names = [name for name in listed if name.endswith(".lb")]
        if not self._rolling and len(names) < _FIRST_FOLD:
            return 0
        fresh, replaced = folding.by_process(self._newly_ended(names)), self._replaced(names)
        files_of: dict[str, list[Path]] = {}
        for name in listed if fresh or replaced else ():
            files_of.setdefault(image_of(name), []).append(self._path / PROCESSES / name)
        for one in fresh + replaced:
            one.bytes = sum(file.lstat().st_size for path, _ in one.files for file in files_of[path.name])
            if segments:
                one.find_segments()
        self._ended += fresh
        each, most_bytes = (
            (_KEPT_WHEN_ROLLING, self._rolling * _ENDED_SHARE) if self._rolling else (_KEPT_OF_EACH_SORT, inf)
        )
        needed = self._needed(names) if fresh else set()
        candidates = [one for one in self._ended if one.last.pid not in needed]
        if going := replaced + (folding.to_fold(candidates, each, most_bytes, segments) if fresh else []):
            self._folded.add(going)
            self._ended = [one for one in self._ended if one not in going]
            try:
                self._folded.save(self._path)
            finally:  # if the disk is full, these counts are saved by the next fold
                for name in self._folded.names:
                    for file in files_of.get(name, ()):
                        file.unlink(missing_ok=True)
            return sum(one.bytes for one in going)
        return 0

    def thin_journal(self) -> None:
        most = min(self._rolling * _JOURNAL_SHARE, _LARGEST_WHEN_ROLLING) if self._rolling else _LARGEST_JOURNAL
        if self._journal.size() < max(most, 1.25 * self._thinned_to):
            return
        names = procfs.list_folder(str(self._path / PROCESSES))
        if 0 < self._thinned_to < most / 4:
            self._detail = min(2 * self._detail, _MOST_DETAIL)
        while True:
            now = clock.now()
            self._journal.replace_with(
                journal_entries.thinned(self._path, self._manifest.started, now, self._detail, names)
            )
            self._thinned_to = self._journal.size()
            if self._thinned_to < most * 3 / 4 or self._detail <= _LEAST_DETAIL:
                return
            self._detail /= 2
