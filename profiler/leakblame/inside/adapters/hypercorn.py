"""hypercorn, whatever framework it serves."""

from __future__ import annotations

from typing import Any

from .. import asgi, native
from ..patching import around


async def _call(original: Any, wrapper: Any, scope: Any, receive: Any, send: Any, /, *more: Any) -> Any:
    stream = getattr(send, "__self__", None)
    app = original.__get__(wrapper)
    return await asgi.serve(lambda: getattr(stream, "closed", False), app, scope, receive, send, *more)


async def _send(original: Any, stream: Any, message: Any, /) -> Any:
    if message:
        native.note_sent(stream.scope, message, stream.closed)
    return await original(stream, message)


async def _send_on_websocket(original: Any, stream: Any, message: Any, /) -> Any:
    asgi.note_handshake(stream.scope, message)
    return await original(stream, message)


def install(module: Any) -> None:
    if module.__name__ == "hypercorn.app_wrappers":
        around(module.ASGIWrapper, "__call__")(_call)
        around(module.WSGIWrapper, "__call__")(_call)
    elif module.__name__ == "hypercorn.protocol.ws_stream":
        around(module.WSStream, "app_send")(_send_on_websocket)
    else:
        around(module.HTTPStream, "app_send")(_send)
