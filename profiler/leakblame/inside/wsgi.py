"""Marks each request that a WSGI application serves, until its body is closed."""

from __future__ import annotations

from . import native, routes

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any

_MARKED = "leakblame.marked"


class _Exchange:
    """One request; also the body of a streamed response."""

    def __init__(self, environ: Any, start_response: Any) -> None:
        self.environ, self.next_start_response = environ, start_response
        self.method, self.path = environ.get("REQUEST_METHOD", ""), environ.get("PATH_INFO", "")
        self.status = 0
        self.template: str | None = None
        self.body: Any = None
        id = environ.get("HTTP_X_REQUEST_ID") or routes.trace_id(environ.get("HTTP_TRACEPARENT"))
        self.handle = native.begin(id, routes.expected_label(self.method, self.path))

    def start_response(self, status: str, *rest: Any, **named: Any) -> Any:
        self.status = int(status[:3]) if status[:3].isdigit() else 500
        rule = getattr(getattr(self.environ.get("werkzeug.request"), "url_rule", None), "rule", None)
        if rule is not None:  # Flask's /users/<int:name> becomes /users/{name}
            fixed, *variable = rule.split("<")
            parts = (part.partition(">") for part in variable)
            self.template = fixed + "".join(f"{{{name.rpartition(':')[2]}}}{after}" for name, _, after in parts)
        return self.next_start_response(status, *rest, **named)

    def call(self, function: Any, *args: Any) -> Any:
        token = native.current.set(self.handle)
        try:
            return function(*args)
        except BaseException:
            self.status = 500
            raise
        finally:
            native.current.reset(token)

    def end(self) -> None:
        label = routes.settle_label(self.method, self.path, self.template, self.status)
        native.end(self.handle, label, self.status >= 400)

    def __iter__(self) -> Iterator[bytes]:
        chunks = self.call(iter, self.body)
        while (chunk := self.call(next, chunks, self)) is not self:
            yield chunk

    def close(self) -> None:
        try:
            if hasattr(self.body, "close"):
                self.call(self.body.close)
        finally:
            self.end()


def serve(app: Any, environ: Any, start_response: Any) -> Any:
    if _MARKED in environ:
        return app(environ, start_response)
    environ[_MARKED] = True
    exchange = _Exchange(environ, start_response)
    try:
        body = exchange.call(app, environ, exchange.start_response)
    except BaseException:
        exchange.end()
        raise
    # Servers recognize these by type, to set Content-Length or to use sendfile.
    if isinstance(body, (list, tuple)) or type(body) is environ.get("wsgi.file_wrapper"):
        exchange.end()
        return body
    exchange.body = body
    return exchange
