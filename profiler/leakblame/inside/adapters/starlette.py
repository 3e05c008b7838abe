"""Starlette and FastAPI under servers that have no adapter of their own."""

from __future__ import annotations

from typing import Any

from .. import asgi, native
from ..patching import around


def install(module: Any) -> None:
    @around(module.Starlette, "__call__")
    def call(original: Any, app: Any, /, scope: Any, receive: Any, send: Any) -> Any:
        if native.current.get(0) in asgi.serving:
            return original(app, scope, receive, send)

        def watching_send(message: Any) -> Any:
            asgi.note_sent(scope, message)
            return send(message)

        # Starlette wraps an HTTP request's `send` again before any of the user's code gets it.
        return asgi.serve(original.__get__(app), scope, receive, watching_send if scope["type"] == "http" else send)
