"""Marks each HTTP request and WebSocket connection that an ASGI application serves."""

from __future__ import annotations

from . import native, routes

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# Handles in flight. A server and its framework may both be adapted, and only the outer one marks.
serving: set[int] = set()


def _request_id(headers: Any) -> bytes | str | None:
    found = None
    for name, value in headers:
        if name == b"x-request-id" and value:
            return bytes(value)
        if name == b"traceparent":
            found = routes.trace_id(value.decode("latin-1"))
    return found


def _template(scope: Any, path: str) -> str | None:
    template = getattr(scope.get("route"), "path", None) or scope.get("path_template")
    if not isinstance(template, str):
        return None
    if template == path:
        return template
    # A mounted application or an included router knows only the end of the path.
    mount = scope.get("root_path", "") if ":path}" in template else path.rsplit("/", template.count("/"))[0]
    for name, value in scope.get("path_params", {}).items() if mount else ():
        mount = f"{mount}/".replace(f"/{value}/", f"/{{{name}}}/")[:-1]
    return f"{mount}{template}"


async def serve(app: Any, scope: Any, receive: Any, send: Any, inner: bool = False) -> Any:
    """A server passes no `inner`: its new request may inherit the context of one still in flight."""
    outer = native.current.get(0)
    if scope["type"] not in ("http", "websocket") or (inner and outer in serving):
        return await app(scope, receive, send)
    method, path, status = scope.get("method", "WEBSOCKET"), scope.get("path", ""), 0

    async def watching_send(message: Any) -> Any:
        nonlocal status
        status = message.get("status", status)
        return await send(message)

    handle = native.begin(_request_id(scope.get("headers", ())), routes.expected_label(method, path))
    native.current.set(handle)
    serving.add(handle)
    failed = True
    try:
        result = await app(scope, receive, watching_send)
        failed = status >= 400
        return result
    finally:
        serving.discard(handle)
        native.current.set(outer)
        native.end(handle, routes.settle_label(method, path, _template(scope, path), status), failed)
