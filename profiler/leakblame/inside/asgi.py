"""Marks each HTTP request and WebSocket connection that an ASGI application serves."""

from __future__ import annotations

from . import native, routes
from .request import ABORTED, outcome_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

marked_otherwise: set[int] = set()
"""Handles in flight that are no `Exchange`, and inside which a framework's adapter must begin none."""
_by_scope: dict[int, _Exchange] = {}
"""By the address of the scope."""


def _request_id(headers: Any) -> bytes | str | None:
    found = None
    for name, value in headers:
        if name == b"x-request-id" and value:
            return bytes(value)
        if name == b"traceparent":
            found = routes.trace_id(value.decode("latin-1"))
    return found


def _prefix(template: str, scope: Any, path: str) -> str:
    """A mounted application or an included router knows only the end of the path."""
    values = scope.get("path_params", {})
    within = sum(str(value).count("/") for name, value in values.items() if f"{{{name}" in template)
    prefix = path.rsplit("/", template.count("/") + within)[0]
    for name, value in values.items() if prefix else ():
        prefix = prefix if f"{{{name}" in template else f"{prefix}/".replace(f"/{value}/", f"/{{{name}}}/")[:-1]
    return prefix


def _template(scope: Any, path: str) -> str | None:
    route = scope.get("route")
    if type(route).__name__ == "Mount":  # its path is only the start, as for static files
        return None
    template = getattr(route, "path", None) or scope.get("path_template")
    if not isinstance(template, str):
        return None
    return template if template == path else _prefix(template, scope, path) + template


class _Exchange(routes.Exchange):
    status = 0
    is_answered = False
    """All of the response was sent while the client was there. What happens later does not abort it."""


def is_marked() -> bool:
    handle = native.current.get(0)
    return handle in routes.in_flight or handle in marked_otherwise


def note_sent(scope: Any, message: Any, is_gone: bool) -> None:
    """The adapter calls this for each message that the application sends, with whether the client has left."""
    exchange = _by_scope.get(id(scope))
    if exchange and "status" in message:
        status = message["status"]
        exchange.status = status if isinstance(status, int) else int(status) if str(status).isdecimal() else 500
    elif exchange and not is_gone and not message.get("more_body") and exchange.status:
        exchange.is_answered = True


async def serve(is_gone: Callable[[], bool], app: Any, scope: Any, *channels: Any) -> Any:
    if scope["type"] not in ("http", "websocket"):
        return await app(scope, *channels)
    exchange = _Exchange(scope.get("method", "WEBSOCKET"), scope.get("path", ""), _request_id(scope.get("headers", ())))
    _by_scope[id(scope)] = exchange
    is_cancelled = False
    try:
        return await app(scope, *channels)
    except BaseException as error:
        is_cancelled = outcome_of(type(error)) == ABORTED
        exchange.has_failed = not is_cancelled
        raise
    finally:
        _by_scope.pop(id(scope), None)
        exchange.is_aborted = not exchange.is_answered and (is_cancelled or (scope["type"] == "http" and is_gone()))
        try:
            exchange.template = exchange.template or _template(scope, exchange.path)
        except Exception:  # the scope is the application's to fill with anything
            exchange.template = None
        exchange.end()


def serve_watching(app: Any, scope: Any, receive: Any, send: Any, is_gone: Callable[[], bool] = bool) -> Any:
    """Where the server has no method to hook, the messages themselves tell."""
    if scope["type"] != "http":
        return serve(is_gone, app, scope, receive, send)
    has_left = False

    async def watching_receive() -> Any:
        nonlocal has_left
        message = await receive()
        has_left |= message["type"] == "http.disconnect"
        return message

    async def watching_send(message: Any) -> Any:
        nonlocal has_left
        note_sent(scope, message, has_left or is_gone())
        try:
            return await send(message)
        except OSError:
            has_left = True
            raise

    return serve(lambda: has_left or is_gone(), app, scope, watching_receive, watching_send)
