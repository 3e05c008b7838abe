"""Marks each HTTP request and WebSocket connection that an ASGI application serves."""

from __future__ import annotations

from . import native, routes, signals
from .request import ABORTED, outcome_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

_HANDSHAKES = {"websocket.accept": 101, "websocket.close": 403}
_DISCONNECTS = "WebSocketDisconnect", "ClientDisconnected"
"""What frameworks and servers raise in a WebSocket's handler when its client has left."""
marked_otherwise: set[int] = set()
"""The handles of requests that an adapter marked without an `Exchange`.
A framework's adapter must not begin another request inside one of them."""


def _routed_path(scope: Any, asked_for: str) -> str:
    """Returns the path that the router matched. Middleware may have removed a part of the requested path, and older
    versions of Starlette move a mount's part to `root_path`."""
    path: str = scope["path"]
    is_mounted = asked_for.endswith(path) and scope.get("root_path", "").endswith(asked_for[: -len(path)])
    return asked_for if is_mounted else path


def _prefix(template: str, scope: Any, path: str) -> str:
    """Returns the part of the route before `template`.
    A mounted application or an included router knows only the end of its route."""
    values = scope.get("path_params", {})
    within = sum(str(value).count("/") for name, value in values.items() if f"{{{name}" in template)
    prefix = path.rsplit("/", template.count("/") + within)[0]
    root = scope.get("app_root_path", scope.get("root_path"))
    if root and prefix.startswith(root):  # middleware may have taken it from the path, such as a tenant's name
        prefix = native.guess_route("GET", root, True)[4:] + prefix[len(root) :]
    for name, value in values.items() if prefix else ():
        if f"{{{name}" not in template:
            if f"/{value}/" not in f"{prefix}/":  # it was converted, or is part of a segment
                return "/{id}" * prefix.count("/")
            prefix = f"{prefix}/".replace(f"/{value}/", f"/{{{name}}}/")[:-1]
    return prefix


def _note_route(exchange: routes.Exchange, scope: Any) -> None:
    route = scope.get("route")
    template = getattr(route, "path", None) or scope.get("path_template")
    if type(route).__name__ == "Mount" or not isinstance(template, str):  # a mount's path is only the start
        routes.note_match(exchange, exchange.path, (), scope.get("path_params") or {})
    elif template == exchange.path:
        exchange.template = template
    else:
        exchange.template = _prefix(template, scope, _routed_path(scope, exchange.path)) + template


def is_marked() -> bool:
    handle = native.current.get(0)
    return handle in routes.in_flight or handle in marked_otherwise


def _find_route(exchange: routes.Exchange, scope: Any) -> None:
    if "app" in scope:  # Starlette and Litestar set this before any middleware runs
        routes.note_router()
    if exchange.template is None and ("route" in scope or "path_template" in scope or "endpoint" in scope):
        try:
            _note_route(exchange, scope)
        except Exception as error:  # the application may have put anything in the scope
            signals.pass_on(error)
            exchange.template = None


def note_handshake(scope: Any, message: Any) -> None:
    """Call this for each message that an application sends on a WebSocket. The first one answers the handshake.
    A connection may outlast the recording, so it gets its label now."""
    exchange = routes.current()
    if exchange and exchange.method == "WEBSOCKET" and not exchange.status and isinstance(message, dict):
        native.note_sent(scope, {"status": _HANDSHAKES.get(str(message.get("type")), 0), **message}, False)
        _find_route(exchange, scope)
        native.set_label(exchange.handle, exchange.label(exchange.status or 0))


async def serve(is_gone: Callable[[], bool], app: Any, scope: Any, *channels: Any) -> Any:
    exchange, is_cancelled = native.begin_asgi(routes.Exchange, scope), False
    if exchange is None:
        return await app(scope, *channels)
    try:
        return await app(scope, *channels)
    except BaseException as error:
        is_cancelled = outcome_of(type(error)) == ABORTED
        is_cancelled |= scope["type"] == "websocket" and type(error).__name__ in _DISCONNECTS
        exchange.has_failed = not is_cancelled
        raise
    finally:
        if not exchange.is_answered and (is_cancelled or (scope["type"] == "http" and is_gone())):
            exchange.is_aborted = True
        try:
            _find_route(exchange, scope)
        finally:
            exchange.end()


def serve_watching(app: Any, scope: Any, receive: Any, send: Any, is_gone: Callable[[], bool] = bool) -> Any:
    """Like `serve`, for a server with no method to hook. It wraps `receive` and `send` to learn the outcome."""
    if scope["type"] != "http":

        async def watching_handshake(message: Any) -> Any:
            note_handshake(scope, message)
            return await send(message)

        return serve(is_gone, app, scope, receive, watching_handshake if scope["type"] == "websocket" else send)
    has_left = False

    async def watching_receive() -> Any:
        nonlocal has_left
        message = await receive()
        has_left |= message["type"] == "http.disconnect"
        return message

    async def watching_send(message: Any) -> Any:
        nonlocal has_left
        native.note_sent(scope, message, has_left or is_gone())
        try:
            return await send(message)
        except OSError:
            has_left = True
            raise

    return serve(lambda: has_left or is_gone(), app, scope, watching_receive, watching_send)
