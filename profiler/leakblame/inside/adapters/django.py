"""Django. It gives requests their routes, and also marks them if the server has no adapter."""

from __future__ import annotations

from typing import Any

from .. import asgi, routes, wsgi
from ..patching import around, bracket


def _note_route(request: Any, match: Any = None) -> None:
    exchange = routes.current()
    if not exchange or not match:
        return
    if {"(", "[", "^", "$", "\\"} & set(match.route):
        routes.note_match(exchange, request.path_info, match.args, getattr(match, "captured_kwargs", match.kwargs))
    else:
        exchange.template = "/" + routes.with_braces(match.route)


def _note_response(ignored: None, response: Any = None) -> None:
    if response is not None:
        is_streamed = response.streaming and getattr(response, "file_to_stream", None) is None
        wsgi.note_response(response, response.status_code, is_streamed)


def _close(original: Any, response: Any, /) -> Any:
    """Wraps a response's `close`. The original streamed body can be reached only through its registered closer."""
    closers = getattr(response, "_resource_closers", None) if getattr(response, "streaming", False) else None
    return wsgi.close(original, response, getattr(closers[0], "__self__", None) if closers else None)


async def _handle(original: Any, handler: Any, /, scope: Any, receive: Any, send: Any) -> Any:
    routes.note_router()
    if asgi.is_marked():
        return await original(handler, scope, receive, send)
    return await asgi.serve_watching(original.__get__(handler), scope, receive, send)


def install(module: Any) -> None:
    name = module.__name__.rpartition(".")[2]
    if name == "wsgi":
        around(module.WSGIHandler, "__call__")(wsgi.call)
    elif name == "asgi":
        around(module.ASGIHandler, "__call__")(_handle)
    else:
        bracket(module.BaseHandler, "resolve_request", lambda handler, request: request, _note_route)
        bracket(module.BaseHandler, "get_response", lambda handler, request: None, _note_response)
        around(__import__("django.http.response", fromlist=["_"]).HttpResponseBase, "close")(_close)
