"""Marks each HTTP request and WebSocket connection that an ASGI application serves."""

from __future__ import annotations

from . import native, routes

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# Handles in flight. A server and its framework may both be adapted, and only the outer one marks.
serving: set[int] = set()
_statuses: dict[int, int] = {}
"""By the address of the scope."""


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


def note_sent(scope: Any, message: Any) -> None:
    """The adapter calls this for each message that the application sends."""
    if "status" in message and id(scope) in _statuses:
        _statuses[id(scope)] = message["status"]


async def serve(app: Any, scope: Any, receive: Any, send: Any) -> Any:
    if scope["type"] not in ("http", "websocket"):
        return await app(scope, receive, send)
    method, path, outer = scope.get("method", "WEBSOCKET"), scope.get("path", ""), native.current.get(0)
    handle = native.begin(_request_id(scope.get("headers", ())), routes.expected_label(method, path))
    native.current.set(handle)
    serving.add(handle)
    _statuses[id(scope)], raised = 0, True
    try:
        result = await app(scope, receive, send)
        raised = False
        return result
    finally:
        status = _statuses.pop(id(scope), 0)
        serving.discard(handle)
        native.current.set(outer)
        label = routes.settle_label(method, path, _template(scope, path), status)
        native.end(handle, label, raised or status >= 400)
