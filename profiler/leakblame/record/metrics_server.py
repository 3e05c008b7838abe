"""The HTTP server behind --listen. It serves only pages that are ready, so no client can make the recorder work.

One thread serves all clients without blocking. `http.server` would take a thread for each, and 5 MiB more.
"""

import contextlib
import selectors
import socket
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass

from ..errors import LeakblameError
from .settings import Address
from .stderr import say

MOST_CLIENTS = 64
"""The most clients that are served at once. One more drops the oldest, so idle clients cannot block a scrape."""
_LONGEST_HEAD = 16 << 10
_PATIENCE = 10
"""The seconds that a client is given for its whole exchange, so that a stalled one does not keep its place."""
_SHARE_OF_A_CORE = 0.02
"""The share of a core that serving may use, so that a flood of scrapes cannot take the CPU from the server."""
_BETWEEN_TRIES = 2
"""The seconds between tries to bind a port that could not be bound at first."""

Page = tuple[str, bytes]
"""A page's content type and its content."""
Pages = dict[str, Callable[[], Page | None]]
"""For each path, the function that gives its page, or None if that is not ready."""


@dataclass
class _Client:
    deadline: float
    asked: bytes = b""
    unsent: memoryview | None = None


def _response(status: str, page: Page, with_body: bool = True) -> bytes:
    kind, body = page
    head = f"HTTP/1.1 {status}\r\nContent-Type: {kind}\r\nContent-Length: {len(body)}\r\nConnection: close\r\n\r\n"
    return head.encode() + body * with_body


class MetricsServer:
    def __init__(self, address: Address, pages: Pages) -> None:
        self.pages, self._address = pages, address
        self._selector = selectors.PollSelector()
        self._clients: dict[socket.socket, _Client] = {}

    def bind(self) -> None:
        address = self._address
        try:
            family, *_, place = socket.getaddrinfo(*address, type=socket.SOCK_STREAM)[0]
            self._socket = socket.create_server(place, family=family)
        except (OSError, UnicodeError) as error:
            cause = str(getattr(error, "strerror", None) or error).partition(" (while")[0]
            raise LeakblameError(
                f"cannot listen on {address.host}:{address.port}: {cause}. Give --listen another address."
            ) from None
        self._socket.setblocking(False)
        self._selector.register(self._socket, selectors.EVENT_READ)

    def start(self) -> None:
        """Starts to serve on a thread. If the port could not be bound yet, that thread keeps trying until it can."""
        threading.Thread(target=self._serve, daemon=True).start()

    def _answer(self, head: bytes) -> bytes:
        method, target, *_ = [*head.partition(b"\n")[0].decode("latin-1").split(), "", ""]
        if method not in ("GET", "HEAD"):
            return _response("405 Method Not Allowed", ("text/plain", b"Use GET.\n"))
        if not (make := self.pages.get(target.partition("?")[0])):
            status, page = "404 Not Found", ("text/plain", f"Try {' or '.join(self.pages)}\n".encode())
        elif ready := make():
            status, page = "200 OK", ready
        else:
            status, page = "503 Service Unavailable", ("text/plain", b"There is no verdict yet.\n")
        return _response(status, page, with_body=method == "GET")

    def _drop(self, peer: socket.socket) -> None:
        del self._clients[peer]
        self._selector.unregister(peer)
        peer.close()

    def _accept(self) -> None:
        peer, _ = self._socket.accept()
        peer.setblocking(False)
        self._clients[peer] = _Client(time.monotonic() + _PATIENCE)
        self._selector.register(peer, selectors.EVENT_READ)

    def _is_done_with(self, peer: socket.socket) -> bool:
        """Reads from or writes to a client as far as is possible now, and returns whether the exchange is over."""
        client = self._clients[peer]
        if client.unsent is None:
            client.asked += (more := peer.recv(_LONGEST_HEAD))
            if b"\n\n" not in client.asked.replace(b"\r", b""):
                return not more or len(client.asked) > _LONGEST_HEAD
            client.unsent = memoryview(self._answer(client.asked))
            self._selector.modify(peer, selectors.EVENT_WRITE)
        client.unsent = client.unsent[peer.send(client.unsent) :]
        return not client.unsent

    def _serve_ready(self) -> None:
        ready = {key.fileobj for key, _ in self._selector.select(1 if self._clients else None)}
        for peer, client in list(self._clients.items()):
            try:
                is_done = time.monotonic() > client.deadline or (peer in ready and self._is_done_with(peer))
            except OSError as error:
                is_done = not isinstance(error, BlockingIOError)
            if is_done:
                self._drop(peer)
        if self._socket in ready:
            with contextlib.suppress(OSError):
                self._accept()
        if len(self._clients) > MOST_CLIENTS:
            self._drop(next(iter(self._clients)))

    def _serve(self) -> None:
        while not self._selector.get_map():
            time.sleep(_BETWEEN_TRIES)
            with contextlib.suppress(LeakblameError):
                self.bind()
                say(f"listening on {self._address.host}:{self._address.port}.")
        while True:
            before = time.thread_time()
            self._serve_ready()
            time.sleep((time.thread_time() - before) / _SHARE_OF_A_CORE)
