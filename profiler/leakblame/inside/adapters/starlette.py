"""Starlette and FastAPI under servers that have no adapter of their own."""

from __future__ import annotations

import sys
from typing import Any

from .. import asgi
from ..patching import around


def install(module: Any) -> None:
    @around(module.Starlette, "__call__")
    async def call(original: Any, app: Any, /, scope: Any, receive: Any, send: Any) -> Any:
        # While an attach is starting or ending, the server's own adapter may not be in place.
        if asgi.is_marked() or not sys.modules["_leakblame"].is_started:
            return await original(app, scope, receive, send)
        return await asgi.serve_watching(original.__get__(app), scope, receive, send)
