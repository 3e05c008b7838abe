"""Hands out the shared tables, and opens and grows files for workers that have dropped privileges.

Anyone can connect to an abstract socket, and a worker may have been compromised. So the broker answers only the
recorded processes, lets each write to its own files alone, limits what it may ask for, and never waits for a peer.
"""

import contextlib
import errno
import functools
import os
import re
import select
import socket
import struct
import threading
import time
from collections.abc import Callable
from pathlib import Path

from ..capture.format.folder import PROCESSES
from ..capture.format.layout import NO_ROOM_LEFT
from ..linux import memory_file, procfs
from . import control

MOST_FILES_A_PROCESS = 32
"""The most files that are made for one process. Each exec takes one."""
_MOST_FILES_AT_ONCE = 8192
"""The most files that are made in one burst, for all processes together."""
_FILES_A_SECOND = 50
"""The rate at which files may be made once the burst is used up."""
_LARGEST_GROWTH = 16 << 20
"""The most bytes by which a file is grown at one time."""
_MOST_WAITING = 64
"""The most connections that may be open without having sent anything. One more drops the oldest."""
_SHARED_TABLES_BYTES = 512 << 10


@functools.cache
def _shared_tables() -> int:
    """The descriptor of the tables that processes share, for preload/core/shared_tables.c.
    Its size is sealed, because truncating it would cause a SIGBUS in every process that maps it."""
    return memory_file.of_fixed_size("libleakblame-tables", _SHARED_TABLES_BYTES)


class _Quota:
    def __init__(self) -> None:
        self._made: dict[tuple[int, int], int] = {}
        self._left, self._counted_at = float(_MOST_FILES_AT_ONCE), time.monotonic()

    def allows_file(self, pid: int) -> bool:
        now, found = time.monotonic(), procfs.stat(pid)
        self._left = min(self._left + (now - self._counted_at) * _FILES_A_SECOND, _MOST_FILES_AT_ONCE)
        self._counted_at, process = now, (pid, found.start_ticks if found else 0)
        if self._left < 1 or self._made.get(process, 0) >= MOST_FILES_A_PROCESS:
            return False
        self._left -= 1
        self._made[process] = self._made.get(process, 0) + 1
        if len(self._made) > _MOST_FILES_AT_ONCE:
            del self._made[next(iter(self._made))]
        return True


class FileBroker:
    def __init__(self, admits: Callable[[int], bool]) -> None:
        self.name = f"leakblame-{os.urandom(8).hex()}"
        self._folder: int | None = None
        self._budget: control.Control | None = None
        self._admits, self._quota = admits, _Quota()
        self._socket = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET | socket.SOCK_NONBLOCK)
        self._socket.bind(f"\0{self.name}")
        self._socket.listen(128)

    def serve_files(self, folder: Path, budget: control.Control | None) -> None:
        """Starts to serve the capture's files. Until then, only the shared tables are handed out."""
        self._budget = budget
        self._folder = os.open(folder / PROCESSES, os.O_PATH | os.O_DIRECTORY)

    def start(self) -> None:
        threading.Thread(target=self._serve, daemon=True).start()

    def _serve(self) -> None:
        waiting: list[socket.socket] = []
        while True:
            for ready in select.select([*waiting, self._socket], [], [])[0]:
                with contextlib.suppress(OSError):
                    if ready is self._socket:
                        waiting.append(ready.accept()[0])
                    else:
                        waiting.remove(ready)
                        with ready:
                            self._answer(ready)
            if len(waiting) > _MOST_WAITING:
                waiting.pop(0).close()

    def _answer(self, peer: socket.socket) -> None:
        """Answers one peer, if it is one of the recorded processes.
        The peer sends a file's name and length. It gets back an errno, and a descriptor if the errno is 0."""
        peer.setblocking(False)
        pid = struct.unpack("3i", peer.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))[0]
        question = re.fullmatch(rb"(tables|control|%d-\d{1,20}\.lb(?:\.look[0-2])?) (\d{1,15})" % pid, peer.recv(96))
        if not question or not self._admits(pid):
            return
        try:
            fd = self._open(pid, question[1].decode(), int(question[2]))
        except OSError as error:
            peer.send(struct.pack("H", error.errno or errno.EIO))
            return
        try:
            socket.send_fds(peer, [struct.pack("H", 0)], [fd])
        finally:
            os.close(fd)

    def _open(self, pid: int, name: str, length: int) -> int:
        carefully = os.O_NOFOLLOW | os.O_NONBLOCK
        if name == "tables":
            return os.dup(_shared_tables())
        if self._folder is None:
            raise OSError(errno.EAGAIN, "there is no capture yet")
        # It is opened read-only, because truncating it would cause a SIGBUS in every other process.
        if name == control.NAME:
            return os.open(name, os.O_RDONLY | carefully, dir_fd=self._folder)
        try:
            fd = os.open(name, os.O_RDWR | carefully, dir_fd=self._folder)
        except FileNotFoundError:
            if length > os.sysconf("SC_PAGESIZE"):  # a new file holds only its header
                raise
            if not self._quota.allows_file(pid):
                raise OSError(errno.EDQUOT, "too many files") from None
            fd = os.open(name, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=self._folder)
        try:
            self._lengthen(fd, length)
        except OSError:
            os.close(fd)
            raise
        return fd

    def _lengthen(self, fd: int, length: int) -> None:
        size = os.fstat(fd).st_size
        if length <= size:
            return
        if length - size > _LARGEST_GROWTH:
            raise OSError(errno.EFBIG, "too much growth at once")
        if self._budget and not self._budget.grant(size, length):
            raise OSError(NO_ROOM_LEFT, "no room")
        try:
            os.posix_fallocate(fd, size, length - size)
        except OSError:
            if self._budget:
                self._budget.take(size - length)
            raise
