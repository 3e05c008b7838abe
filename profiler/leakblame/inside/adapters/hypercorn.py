"""hypercorn, whatever framework it serves."""

from __future__ import annotations

from typing import Any

from .. import asgi, native
from ..patching import around


def _call(original: Any, wrapper: Any, scope: Any, receive: Any, send: Any, /, *more: Any) -> Any:
    stream = getattr(send, "__self__", None)
    return asgi.serve(lambda: getattr(stream, "closed", False), original.__get__(wrapper), scope, receive, send, *more)


def _send(original: Any, stream: Any, message: Any, /) -> Any:
    if message:
        native.note_sent(stream.scope, message, stream.closed)
    return original(stream, message)


def install(module: Any) -> None:
    if module.__name__ == "hypercorn.app_wrappers":
        around(module.ASGIWrapper, "__call__")(_call)
        around(module.WSGIWrapper, "__call__")(_call)
    else:
        around(module.HTTPStream, "app_send")(_send)
