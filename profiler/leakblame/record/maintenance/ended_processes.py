"""Folds processes that have ended, and thins the journal. Both are done in every mode, and by the recorder itself, as
they must go on when there is no memory left for a helper."""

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

_KEPT_OF_EACH_SORT, _KEPT_WHEN_ROLLING = 64, 16
_LAST_PROGRAMS = 4
_ENDED_SHARE = 1 / 6
"""Of a rolling capture."""
_FIRST_FOLD = 400
"""Ended processes. Any other capture is left whole until it has so many."""
_JOURNAL_SHARE, _LARGEST_JOURNAL, _LARGEST_WHEN_ROLLING = 1 / 16, 8 * MIB, 2 * MIB
_FINEST, _COARSEST = 8, 1 / 16


def sizes(folder: Path) -> dict[str, int]:
    found = {}
    for name in procfs.list_folder(str(folder)):
        with contextlib.suppress(OSError):
            found[name] = os.lstat(f"{folder}/{name}").st_size
    return found


def image_of(name: str) -> str:
    """A heap walk and an archive are named after their process's file."""
    return name.partition(".lb")[0] + ".lb"


class EndedProcesses:
    def __init__(self, path: Path, rolling: int | None, journal: Journal, tree: Tree) -> None:
        self._path, self._rolling, self._journal, self._tree = path, rolling, journal, tree
        self._manifest = capture_folder.read_manifest(path)
        self._folded = folding.Folded()
        self._ended: list[Ended] = []
        self._absent: set[str] = set()
        self._thinned_to, self._detail = 0, float(1 if rolling else _FINEST)

    def _needed(self, names: list[str]) -> set[int]:
        """The first process, and the parents of those that are running, whose rows they may have inherited."""
        starts = journal_entries.starts_by_pid(names)
        needed = {min(starts, key=lambda pid: min(starts[pid]), default=0)}
        for name in (f"{pid}-{min(starts[pid])}.lb" for pid in self._tree.members if pid in starts):
            with contextlib.suppress(OSError):
                found = header.read(self._path / PROCESSES / name)
                needed |= {found.ppid} if found and found.forked else set()
        return needed

    def _newly_ended(self, names: list[str]) -> list[tuple[Path, Header]]:
        """Absent from the tree twice running, since one may have started after the tree was last followed.

        A process in another PID namespace knows itself by another PID, so it is told by when it started,
        to within a tick.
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
        """Of a running process that reloads itself with exec, all but its first program and its last few."""
        found = []
        known = {path.name for one in self._ended for path, _ in one.files}
        for pid, starts in journal_entries.starts_by_pid([name for name in names if name not in known]).items():
            for start in sorted(starts)[1:-_LAST_PROGRAMS] if pid in self._tree.members else ():
                with contextlib.suppress(OSError):
                    if image := header.read(path := self._path / PROCESSES / f"{pid}-{start}.lb"):
                        found.append(Ended([(path, image._replace(exit_code=0))]))
        return found

    def fold(self, segments: set[int]) -> int:
        """Gives the bytes that it freed. `segments` are the inodes of those that are still there."""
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
            finally:  # on a full disk the counts are saved with the next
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
            self._detail = min(2 * self._detail, _FINEST)
        while True:
            now = clock.now()
            self._journal.replace_with(
                journal_entries.thinned(self._path, self._manifest.started, now, self._detail, names)
            )
            self._thinned_to = self._journal.size()
            if self._thinned_to < most * 3 / 4 or self._detail <= _COARSEST:
                return
            self._detail /= 2
