"""Tornado's request handlers."""

from __future__ import annotations

from typing import Any

from ..patching import around
from ..routes import Exchange, id_and_length, note_match, offer_id_of

_running: dict[int, Exchange] = {}
"""Requests in flight, by the handler's id(). The current request will not do, as one request may finish another."""


def install(module: Any) -> None:
    @around(module.RequestHandler, "_execute")
    async def execute(original: Any, handler: Any, /, *args: Any, **kwargs: Any) -> Any:
        request = handler.request
        with Exchange(request.method, request.path, *id_and_length(request.headers)) as exchange:
            _running[id(handler)] = exchange
            try:
                result = await original(handler, *args, **kwargs)
            finally:
                _running.pop(id(handler), None)
            exchange.status = handler.get_status()
            offer_id_of(handler, "_headers")
            note_match(exchange, request.path, handler.path_args or (), handler.path_kwargs or {})
            return result

    @around(module.RequestHandler, "finish")
    def finish(original: Any, handler: Any, /, *args: Any, **kwargs: Any) -> Any:
        stream = getattr(handler.request.connection, "stream", None)
        if (exchange := _running.get(id(handler))) and stream and stream.closed():
            exchange.is_aborted = True
        return original(handler, *args, **kwargs)
