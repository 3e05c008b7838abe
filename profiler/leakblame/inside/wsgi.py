"""WSGI requests in flight. The server's adapter begins one if it can, and the framework's gives it its route.

The application gets the server's own `environ` and `start_response`, and the server gets the application's own body.
"""

from __future__ import annotations

from . import native, routes

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_in_flight: dict[int, Exchange] = {}


class Exchange(routes.Exchange):
    def __init__(self, method: str, path: str, id: str | None) -> None:
        super().__init__(method, path, id)
        if self.handle:
            _in_flight[self.handle] = self

    @classmethod
    def of(cls, environ: Any) -> Any:
        id = environ.get("HTTP_X_REQUEST_ID") or routes.trace_id(environ.get("HTTP_TRACEPARENT"))
        return cls(environ.get("REQUEST_METHOD", ""), environ.get("PATH_INFO", ""), id)

    def end(self) -> None:
        if _in_flight.pop(self.handle, None):
            super().end()


def current() -> Exchange | None:
    """The one that this thread or greenlet is serving."""
    return _in_flight.get(native.current.get(0))
