"""What forked processes still share. RSS does not move when a worker copies its parent's page, but PSS does."""

import contextlib
import mmap
import os
import re
from collections.abc import Callable, Collection, Mapping
from pathlib import Path

from ...capture.format import heap_walk_header
from ...capture.format.journal import Journal
from ...linux import clock, procfs
from .milestones import Milestones

_ANONYMOUS = re.compile(rb"^([0-9a-f]+)-([0-9a-f]+) rw-p 0+ 00:00 0 *(?:\[heap\]|\[anon:.*)?$", re.MULTILINE)
_ANSWER = re.compile(rb"/((\d+)-\d+\.lb\.look\d)$", re.MULTILINE)
"""The file that a heap walk's copy has mapped. It is named after the original's own file, and so has its PID."""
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


def _totals(pids: Collection[int]) -> dict[int, dict[str, str]] | None:
    """None unless all can be read. A process that is exiting cannot, and still has its share of the pages."""
    found = {pid: procfs.fields(f"/proc/{pid}/smaps_rollup") for pid in pids}
    return found if all("Pss_Anon" in one for one in found.values()) else None


class ForkWatch:
    def __init__(self, journal: Journal, images: Path, has_copy: Callable[[int], bool]) -> None:
        """`images` is the folder of the processes' files. `has_copy` says whether a process is making a heap walk."""
        self._journal, self._images, self._has_copy = journal, images, has_copy
        self._milestones = Milestones(_LEAST_COPIED)

    def _originals(self, copies: Collection[int]) -> dict[int, int | None]:
        """For each of this recording's living copies, the process that it is of. None if that cannot be read."""
        found: dict[int, int | None] = {}
        for pid in copies:
            if answer := _ANSWER.search(procfs.read(f"/proc/{pid}/maps")):
                if head := heap_walk_header.read(self._images / answer[1].decode()):
                    # Until the pause is over, this may be the intermediate process, which has the original's memory.
                    found[pid] = int(answer[2]) if head.pause else None
            elif (stat := procfs.stat(pid)) and stat.state != "Z":
                found[pid] = None
        return found

    def measure(self, members: Mapping[int, procfs.Stat], copies: Collection[int]) -> None:
        """Journals the anonymous RSS and PSS of the forked members and their parents, if all of them can be read.

        A heap walk's copy takes a share of every page of its original, for up to many seconds. That share is added
        back, so the sum over the rows is what it would be with no copy."""
        forked = [pid for pid, one in members.items() if one.is_forked]
        family = sorted({*forked, *(members[pid].ppid for pid in forked)} & members.keys())
        if len(family) < 2:
            return
        others = members.keys() - family
        originals = {copy: pid for copy, pid in self._originals(copies).items() if pid not in others}
        totals = None if None in originals.values() else _totals([*family, *originals])
        if not totals or any(self._has_copy(pid) and pid not in originals.values() for pid in family):
            return
        rss, pss, private = (
            {pid: procfs.size(one, name) for pid, one in totals.items()}
            for name in ("Anonymous", "Pss_Anon", "Private_Dirty")
        )
        for copy, pid in originals.items():
            pss[pid if pid in family else family[0]] += max(pss[copy] - private[copy], 0)
        rows = [[pid, members[pid].ppid if pid in forked else 0, rss[pid], pss[pid]] for pid in family]
        self._journal.write("shares", processes=rows)
        self._milestones.keep_only({*forked})
        alone = [pid for pid in sorted(forked) if pid not in originals.values()]
        for pid in [pid for pid in alone if self._milestones.is_due(pid, private[pid] - rss[pid])][:1]:
            time, cells = clock.now(), _private_pages(pid)
            self._journal.write("private-pages", time=time, pid=pid, cells=cells)
