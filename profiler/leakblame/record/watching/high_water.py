"""Journals the kernel's own high-water marks when they rise. They show a peak that came and went between two
samples."""

from ...capture.format.journal import Journal
from ...linux import procfs

_LEAST_RISE = 4 << 20
_LEAST_RISE_SHARE = 1 / 50


class HighWaterWatch:
    def __init__(self, journal: Journal, is_attached: bool) -> None:
        self._journal, self._is_attached = journal, is_attached
        self._seen: dict[int, tuple[int, int]] = {}
        """Each process's mark as last journalled, and the most file pages that it was seen to have."""

    def follow(self, pid: int, read_at: int, status: dict[str, str]) -> None:
        mark, files = procfs.size(status, "VmHWM"), procfs.size(status, "RssFile")
        known, most_files = self._seen.get(pid, (mark if self._is_attached else 0, 0))
        files = max(files, most_files)
        least = max(_LEAST_RISE, mark * _LEAST_RISE_SHARE)
        # While a process is at its mark, the samples have it.
        if mark > known + least and mark > procfs.size(status, "VmRSS") + least:
            self._journal.write("high-water", time=read_at, pid=pid, bytes=mark - files)
            known = mark
        self._seen[pid] = known, files

    def forget(self, pid: int) -> None:
        self._seen.pop(pid, None)
