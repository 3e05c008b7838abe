"""Measures what grows where no allocator sees it: copied pages, connections, files on a tmpfs and mapped files."""

from collections.abc import Callable, Collection, Mapping
from pathlib import Path

from ...capture.format.folder import PROCESSES
from ...capture.format.journal import Journal
from ...linux import procfs
from . import resident_pages
from .connections import ConnectionWatch
from .forks import ForkWatch
from .milestones import Milestones
from .pacing import Job
from .tmpfs import TmpfsWatch

_LEAST_MAPPED = 16 << 20


class CauseWatch:
    def __init__(
        self,
        journal: Journal,
        capture: Path,
        root: str,
        members: Callable[[], Mapping[int, procfs.Stat]],
        copies: Callable[[], Collection[int]],
        has_copy: Callable[[int], bool],
    ) -> None:
        """`members` gives the tree's living processes, and `copies` the copies that heap walks have made."""
        self._journal, self._capture, self._members = journal, capture.absolute(), members
        self._forks, self._copies = ForkWatch(journal, self._capture / PROCESSES, has_copy), copies
        self._connections = ConnectionWatch(journal)
        self._tmpfs, self._mapped = TmpfsWatch(journal, self._capture, root), Milestones(_LEAST_MAPPED)
        self._file_bytes: dict[int, int] = {}
        self._descriptors: dict[int, int] = {}
        self._shares = Job(self.measure_shares, 0.001, 1, 30, (0.4, 60))
        self.jobs = [
            self._shares,
            Job(lambda: self._connections.measure(self._descriptors), 0.0005, 0.3, 50, (0.25, 10)),
            Job(self._measure_tmpfs, 0.0002, 0.1, 50, (0.25, 10)),
            Job(self._measure_mapped_files, 0.0003, 0.3, 50, (0.5, 10)),
        ]
        journal.write("machine", bytes=procfs.machine_bytes())

    def follow(self, file_bytes: dict[int, int], descriptors: dict[int, int]) -> None:
        """Takes each process's resident bytes of files, and its number of descriptors, from a sample."""
        self._file_bytes, self._descriptors = file_bytes, descriptors

    def hasten(self) -> None:
        """Call this when serving begins, as the rise is measured from there."""
        self._shares.hasten(1)

    def measure_shares(self) -> None:
        self._forks.measure(self._members(), self._copies())

    def _measure_tmpfs(self) -> None:
        for pid in list(self._members())[:1]:
            self._tmpfs.measure(pid)

    def _measure_mapped_files(self) -> None:
        self._mapped.keep_only({*self._file_bytes})
        due = [pid for pid, size in self._file_bytes.items() if self._mapped.is_due(pid, size)]
        for pid in sorted(due, key=self._file_bytes.__getitem__)[-1:]:
            self._journal.write("mapped-files", pid=pid, files=resident_pages.mapped_files(pid, str(self._capture)))
