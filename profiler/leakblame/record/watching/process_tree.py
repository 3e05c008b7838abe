"""Tracks the descendants of a process. Each refresh costs one listing of /proc."""

import contextlib
import functools
import os
from collections.abc import Iterator

from ...capture.format.heap_walk_header import COPY_NAME
from ...linux import procfs


def is_a_copy(found: procfs.Stat) -> bool:
    """Whether the process is a heap walk's copy, or the intermediate process that forks the copy.
    The intermediate process is recognized by having no exit signal."""
    return found.name == COPY_NAME or (found.exit_signal == 0 and found.threads == 1 and _own_exit_signal() != 0)


@functools.cache
def _own_exit_signal() -> int:
    """The signal that our parent gets when we exit. gVisor reports 0 for every process."""
    found = procfs.stat(os.getpid())
    return found.exit_signal if found else 0


class Tree:
    def __init__(self, root: int, with_root: bool = False, descendants: bool = True) -> None:
        self._root, self._descendants = root, descendants
        self._seen: set[int] = set()
        self.helpers: set[int] = set()
        """The recorder's own children, which are not members of the tree."""
        self.copies: set[int] = set()
        """Heap walks' copies, which are no members either. They may be another recording's."""
        self._is_starting_helper = False
        self.members: dict[int, procfs.Stat] = {}
        if with_root and (found := procfs.stat(root)):
            self.members[root] = found

    @contextlib.contextmanager
    def starting_helper(self) -> Iterator[set[int]]:
        """Yields the set of helpers, to which the caller must add the new helper's PID.
        Meanwhile `refresh` adds no members, so that another thread cannot mistake the helper for one."""
        self._is_starting_helper = True
        try:
            yield self.helpers
        finally:
            self._is_starting_helper = False

    def refresh(self) -> dict[int, procfs.Stat]:
        """Brings `members` up to date, and returns those that have gone."""
        present = procfs.pids() if self._descendants else set()
        fresh: dict[int, procfs.Stat] = {}
        if not self._is_starting_helper:
            # Helpers are left out before anything is read, as another thread may reap and forget one at any moment.
            unknown = present - self._seen - self.members.keys() - self.helpers
            new = {pid: found for pid in unknown if (found := procfs.stat(pid))}
            fresh = {pid: found for pid, found in new.items() if not is_a_copy(found)}
            self.copies = (self.copies & present) | {pid for pid, found in new.items() if found.name == COPY_NAME}
            self._seen = present
        gone = {}
        for pid, before in list(self.members.items()):
            found = procfs.stat(pid)
            if found and found.start_ticks == before.start_ticks:
                self.members[pid] = found
            else:
                gone[pid] = self.members.pop(pid)
                self._seen.discard(pid)
        while joining := [
            pid for pid, found in fresh.items() if found.ppid in self.members or found.ppid == self._root
        ]:
            self.members.update((pid, fresh.pop(pid)) for pid in joining)
        # If a process's parent has just ended, the process is about to get a new one, so check it again next time.
        self._seen -= {pid for pid, found in fresh.items() if found.ppid and not procfs.stat(found.ppid)}
        return gone

    def children(self) -> list[int]:
        """The PIDs of the root's children, without helpers.
        They are read from /proc and not from `members`, because the recorder exits when there are none."""
        candidates = procfs.pids() - self.helpers
        return [pid for pid in candidates if (found := procfs.stat(pid)) and found.ppid == self._root]
