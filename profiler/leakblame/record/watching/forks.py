"""What forked processes still share. RSS does not move when a worker copies its parent's page, but PSS does."""

import contextlib
import mmap
import os
import re
from collections.abc import Callable, Mapping

from ...capture.format.journal import Journal
from ...linux import clock, procfs
from .milestones import Milestones

_ANONYMOUS = re.compile(rb"^([0-9a-f]+)-([0-9a-f]+) rw-p 0+ 00:00 0 *(?:\[heap\]|\[anon:.*)?$", re.MULTILINE)
_LEAST_COPIED = 4 << 20
_MOST_CELLS = 1024
_SMALLEST_CELL = 256 << 10
_PAGES_READ = 64
"""Only this many pages of each cell are read, so that a look costs the same in a process of any size."""
_PRESENT, _EXCLUSIVE = 0x80, 0x01
"""Bits in the highest byte of an entry in pagemap. They need no privilege."""


def _private_pages(pid: int) -> list[list[float]]:
    """Cells of the process's anonymous memory, as [start, length, the share of its pages that no other process maps].
    Cells where that is 0 are left out."""
    ranges = [(int(low, 16), int(high, 16)) for low, high in _ANONYMOUS.findall(procfs.read(f"/proc/{pid}/maps"))]
    ranges = sorted(ranges, key=lambda one: one[0] - one[1])[:_MOST_CELLS]
    cell = max(sum(high - low for low, high in ranges) // _MOST_CELLS // _SMALLEST_CELL, 1) * _SMALLEST_CELL
    found = []
    with contextlib.suppress(OSError), open(f"/proc/{pid}/pagemap", "rb", buffering=0) as pagemap:
        for start, end in ((start, high) for low, high in sorted(ranges) for start in range(low, high, cell)):
            length = min(cell, end - start)
            entries = os.pread(
                pagemap.fileno(), 8 * min(_PAGES_READ, length // mmap.PAGESIZE), start // mmap.PAGESIZE * 8
            )
            present = [bits for bits in entries[7::8] if bits & _PRESENT]
            if private := sum(bits & _EXCLUSIVE for bits in present):
                found.append([start, length, round(private / len(present), 2)])
    return found


class ForkWatch:
    def __init__(self, journal: Journal, has_copy: Callable[[int], bool]) -> None:
        """`has_copy` says whether a heap walk's copy of a process is alive. That shares every page for the moment."""
        self._journal, self._has_copy, self._milestones = journal, has_copy, Milestones(_LEAST_COPIED)

    def measure(self, members: Mapping[int, procfs.Stat]) -> None:
        """Journals the anonymous RSS and PSS of the forked members and their parents, if all of them can be read."""
        forked = [pid for pid, one in members.items() if one.is_forked]
        family = sorted({*forked, *(members[pid].ppid for pid in forked)} & members.keys())
        if len(family) < 2 or any(map(self._has_copy, family)):
            return
        rows = []
        for pid in family:
            if "Pss_Anon" in (totals := procfs.fields(f"/proc/{pid}/smaps_rollup")):
                sizes = (procfs.size(totals, name) for name in ("Anonymous", "Pss_Anon"))
                rows.append([pid, members[pid].ppid if pid in forked else 0, *sizes])
        if not rows or len(rows) < len(family) or any(map(self._has_copy, family)):
            return
        self._journal.write("shares", processes=rows)
        self._milestones.keep_only({*forked})
        due = [pid for pid, parent, rss, pss in rows if parent and self._milestones.is_due(pid, pss - rss)]
        for pid in due[:1]:
            time, cells = clock.now(), _private_pages(pid)
            self._journal.write("private-pages", time=time, pid=pid, cells=cells)
