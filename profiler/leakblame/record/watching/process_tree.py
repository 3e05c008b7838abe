"""The processes that descend from one, kept up to date at the cost of one listing of /proc."""

import contextlib
import functools
import os
from collections.abc import Iterator

from ...capture.format.heap_walk_header import COPY_NAME
from ...linux import procfs


def is_a_copy(found: procfs.Stat) -> bool:
    """Whether the process is a heap walk's copy, or the go-between that makes it, which tells no parent of its end."""
    return found.name == COPY_NAME or (found.exit_signal == 0 and found.threads == 1 and _own_exit_signal() != 0)


@functools.cache
def _own_exit_signal() -> int:
    """The signal that our own end sends to our parent. gVisor gives 0 for every process."""
    found = procfs.stat(os.getpid())
    return found.exit_signal if found else 0


class Tree:
    def __init__(self, root: int, with_root: bool = False, descendants: bool = True) -> None:
        self._root, self._descendants = root, descendants
        self._seen: set[int] = set()
        self.helpers: set[int] = set()
        """The recorder's own children, which are no members."""
        self._is_starting_helper = False
        self.members: dict[int, procfs.Stat] = {}
        if with_root and (found := procfs.stat(root)):
            self.members[root] = found

    @contextlib.contextmanager
    def starting_helper(self) -> Iterator[set[int]]:
        """Yields the set of helpers, to which the caller must add the new helper's PID.
        Until then a refresh, on another thread, takes in nobody."""
        self._is_starting_helper = True
        try:
            yield self.helpers
        finally:
            self._is_starting_helper = False

    def refresh(self) -> dict[int, procfs.Stat]:
        """Brings `members` up to date, and returns those that have gone."""
        present = procfs.pids() if self._descendants else set()
        fresh = {pid: found for pid in present - self._seen - self.members.keys() if (found := procfs.stat(pid))}
        if self._is_starting_helper:
            fresh = {}
        else:
            fresh = {pid: found for pid, found in fresh.items() if pid not in self.helpers and not is_a_copy(found)}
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
        # One whose parent ended just then has a new parent by the next listing.
        self._seen -= {pid for pid, found in fresh.items() if found.ppid and not procfs.stat(found.ppid)}
        return gone

    def children(self) -> list[int]:
        """The PIDs of the root's children, without helpers.
        They are looked up afresh, as the recorder leaves when there are none."""
        candidates = procfs.pids() - self.helpers
        return [pid for pid in candidates if (found := procfs.stat(pid)) and found.ppid == self._root]
