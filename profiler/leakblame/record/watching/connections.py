"""Counts the clients that are connected to each process."""

import contextlib
import os

from ...capture.format.journal import Journal
from ...linux import procfs

_MANY_DESCRIPTORS = 32
"""Connections are counted once a process has had this many descriptors. Fewer take too little memory to matter."""
_ESTABLISHED, _LISTENING = b"01", b"0A"


def _accepted(pid: int) -> set[str]:
    """The established TCP sockets on listening ports in the process's network namespace, as /proc names them. One that
    its client has closed is not among them, even if the server never closes it."""
    lines = (line for table in ("tcp", "tcp6") for line in procfs.read(f"/proc/{pid}/net/{table}").splitlines()[1:])
    sockets = [(fields[1][-4:], fields[3], fields[9]) for fields in map(bytes.split, lines)]
    ports = {port for port, state, _ in sockets if state == _LISTENING}
    return {f"socket:[{inode.decode()}]" for port, state, inode in sockets if state == _ESTABLISHED and port in ports}


def _count_among(pid: int, sockets: set[str]) -> tuple[int, int]:
    """How many of the process's descriptors are among the sockets, and how many it has."""
    count, names = 0, procfs.list_folder(f"/proc/{pid}/fd")
    for name in names:
        with contextlib.suppress(OSError):
            count += os.readlink(f"/proc/{pid}/fd/{name}") in sockets
    return count, len(names)


class ConnectionWatch:
    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._counted_at: dict[int, int] = {}
        """For each process, how many descriptors it had when its connections were last counted."""

    def measure(self, descriptors: dict[int, int]) -> None:
        """Counts for the processes whose number of descriptors has changed by a tenth."""
        self._counted_at = {pid: count for pid, count in self._counted_at.items() if pid in descriptors}
        due = [
            pid
            for pid, count in descriptors.items()
            if abs(count - self._counted_at.get(pid, 0)) >= max(count / 10, _MANY_DESCRIPTORS)
        ]
        if due:
            sockets = _accepted(due[0])
            self._counted_at |= {pid: descriptors[pid] for pid in due}
            self._journal.write("connections", processes=[[pid, *_count_among(pid, sockets)] for pid in due])
