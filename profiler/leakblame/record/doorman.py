"""Opens a file in the capture for a worker that has dropped the privileges to do so itself."""

import contextlib
import os
import re
import socket
import struct
import threading
from collections.abc import Callable
from pathlib import Path

from ..capture.folder import PROCESSES


class Doorman:
    def __init__(self, folder: Path, admits: Callable[[int], bool]) -> None:
        self.name = f"leakblame-{os.urandom(8).hex()}"
        self._folder, self._admits = folder.absolute() / PROCESSES, admits
        self._listener = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        self._listener.bind(f"\0{self.name}")
        self._listener.listen(128)

    def start(self) -> None:
        threading.Thread(target=self._serve, daemon=True).start()

    def _serve(self) -> None:
        while True:
            with contextlib.suppress(OSError), self._listener.accept()[0] as peer:
                self._answer(peer)

    def _answer(self, peer: socket.socket) -> None:
        """Anyone can connect to an abstract socket. Only our target gets a file, and only its own."""
        pid = struct.unpack("3i", peer.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))[0]
        if not self._admits(pid):
            return
        peer.settimeout(1)
        name = peer.recv(64)
        if re.fullmatch(rb"control|%d-\d+\.lb" % pid, name):
            fd = os.open(self._folder / name.decode(), os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)
            try:
                socket.send_fds(peer, [b"."], [fd])
            finally:
                os.close(fd)
