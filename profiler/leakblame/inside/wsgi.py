"""WSGI requests. The server's adapter begins one if it can, and otherwise the framework's does.

The application gets the server's own `environ` and `start_response`, and the server gets the application's own body.
"""

from __future__ import annotations

import contextvars
import inspect
import sys
import types

from . import routes

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_streaming: dict[int, _FrameworksExchange] = {}
"""The exchanges whose response is still being streamed, by the response's id()."""


def identity(environ: Any) -> tuple[str, str, str | None, str | None]:
    """Returns the request's method, path, ID and Content-Length, which are the arguments of an Exchange."""
    id = environ.get("HTTP_X_REQUEST_ID") or routes.trace_id(environ.get("HTTP_TRACEPARENT"))
    return environ.get("REQUEST_METHOD", ""), environ.get("PATH_INFO", ""), id, environ.get("CONTENT_LENGTH")


class _FrameworksExchange(routes.Exchange):
    """An exchange that a framework's adapter began.
    A streamed body is read on the same thread after the application has returned, and the request lasts until then."""

    has_returned = False
    response = 0

    def end(self) -> None:
        _streaming.pop(self.response, None)
        super().end()

    def end_unless_streaming(self) -> None:
        if self.has_returned and self.is_answered and self.response not in _streaming:
            self.end()


class _Ending:
    """Ends an exchange whose response was never closed, when its thread or greenlet has gone."""

    def __init__(self, exchange: _FrameworksExchange) -> None:
        self._exchange = exchange

    def __del__(self) -> None:
        self._exchange.end()


_ending: contextvars.ContextVar[_Ending] = contextvars.ContextVar("leakblame_ending")


def call(original: Any, app: Any, /, environ: Any, start_response: Any) -> Any:
    """Wraps a framework's `__call__`, and marks the request unless the server's adapter already has."""
    routes.note_router()
    outer = routes.current()
    if isinstance(outer, _FrameworksExchange) and outer.has_returned:
        outer.end()  # its response was never closed
    elif outer:
        return original(app, environ, start_response)
    exchange = _FrameworksExchange(*identity(environ))
    try:
        body = original(app, environ, start_response)
    except BaseException:
        exchange.has_failed = True
        exchange.end()
        raise
    exchange.has_returned = True
    # If there is no response yet, the user's middleware has answered by itself, unless the body is a generator that has
    # not yet run.
    if not exchange.is_answered and not isinstance(body, types.GeneratorType):
        exchange.status, exchange.is_answered = 200, True
    exchange.end_unless_streaming()
    if exchange.handle in routes.in_flight:
        _ending.set(_Ending(exchange))
    return body


def note_response(response: Any, status: int, is_streamed: bool) -> None:
    exchange = routes.current()
    routes.offer_id_of(response)
    if isinstance(exchange, _FrameworksExchange):
        exchange.status, exchange.is_answered = status, True
        if is_streamed:
            _streaming.pop(exchange.response, None)
            exchange.response = id(response)
            _streaming[id(response)] = exchange
        exchange.end_unless_streaming()


def is_half_read(body: Any) -> bool:
    """Whether the body is a generator that was only partly read. A server that closes one has lost its client."""
    return isinstance(body, types.GeneratorType) and inspect.getgeneratorstate(body) == inspect.GEN_SUSPENDED


def close(original: Any, response: Any, body: Any) -> Any:
    """Wraps the `close` method of a framework's response."""
    exchange = routes.current()
    has_no_body = getattr(response, "status_code", 0) in (204, 304) or (exchange and exchange.method == "HEAD")
    if exchange and not has_no_body and is_half_read(body):
        exchange.is_aborted = True
    try:
        return original(response)
    finally:
        if streamed := _streaming.pop(id(response), None):
            error = sys.exc_info()[1]  # the server closes the body in a `finally`
            streamed.has_failed = bool(error) and not isinstance(error, (OSError, GeneratorExit))
            streamed.end_unless_streaming()
