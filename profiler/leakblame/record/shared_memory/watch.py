"""Follows the target's shared memory from outside, and journals what changed."""

import contextlib
import itertools
from collections.abc import Iterable

from ...capture.format.journal import Journal
from ..watching import jvm
from . import segment_users

MOST_SEGMENTS = 20_000
_PREFIXES = (f"{segment_users.SHM}/", "/memfd:", "/SYSV")


class SegmentWatch:
    def __init__(self, journal: Journal, root: str = "") -> None:
        """`root` is the prefix of the target's paths, if it is in another mount namespace."""
        self._journal, self._root = journal, root
        existing = self._listed()
        self._existing, self._foreign = set(existing), set(existing)
        self._known: dict[segment_users.Key, int] = {}
        self.bytes_held: dict[int, int] = {}
        """The bytes of the segments that each PID had open or mapped at the last scan.
        Its resident size would not show segments that it never touches."""
        left = [segment.bytes for segment in existing.values()]
        journal.write("segments-before", count=len(left), bytes=sum(left))

    def inodes(self) -> set[int]:
        """The inodes of the target's segments that were there at the last scan."""
        return {inode for _, inode in self._known}

    def _listed(self) -> dict[segment_users.Key, segment_users.Segment]:
        found = itertools.chain(segment_users.system_v(), segment_users.named(self._root + segment_users.SHM))
        return dict(itertools.islice(found, MOST_SEGMENTS))

    def scan(self, pids: Iterable[int], final: bool = False) -> None:
        """A `final` scan comes after the target has ended, and asks who else holds what is left. With nothing left, it
        looks into no process."""
        segments, self.bytes_held = self._listed(), {}
        for pid in pids if not final or segments.keys() - self._foreign else ():
            with contextlib.suppress(OSError):
                for key, held in segment_users.held_by(pid, _PREFIXES).items():
                    if "libleakblame" in held.name or held.name == jvm.ZGC_HEAP:
                        continue
                    self.bytes_held[pid] = self.bytes_held.get(pid, 0) + held.bytes
                    if key in segments or (not final and len(segments) < MOST_SEGMENTS):
                        segments.setdefault(key, held).holders.append(pid)
                        if not final:
                            self._foreign.discard(key)
        changed, present = [], {}
        for key in segments.keys() - self._foreign:
            found = segments[key]
            state = found.size, found.bytes, found.linked, tuple(found.holders[:16])
            present[key] = hash(state)
            if self._known.get(key) != present[key]:
                changed.append([*key, found.name.removeprefix(self._root), *state, key in self._existing])
        gone = list(self._known.keys() - present.keys())
        if changed or gone or present:
            partial = len(segments) >= MOST_SEGMENTS
            self._journal.write("segments", changed=changed, gone=[] if partial else gone, final=final, partial=partial)
        self._known = present
