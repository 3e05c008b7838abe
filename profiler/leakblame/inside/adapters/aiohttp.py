"""aiohttp's server."""

from __future__ import annotations

from typing import Any

from ..patching import around
from ..routes import Exchange, id_and_length, note_router, offer_id_of


def install(module: Any) -> None:
    @around(module.RequestHandler, "_handle_request")
    async def handle(original: Any, protocol: Any, request: Any, /, *args: Any, **kwargs: Any) -> Any:
        note_router()
        with Exchange(request.method, request.path, *id_and_length(request.headers)) as exchange:
            try:
                result = await original(protocol, request, *args, **kwargs)
                response = result[0] if isinstance(result, tuple) else result
                exchange.status = getattr(response, "status", 200)
                offer_id_of(response)
                exchange.is_aborted = isinstance(result, tuple) and bool(result[1])  # the response could not be sent
                return result
            except ConnectionError:
                # The error may instead come from a call that the handler made, so check the client's connection.
                exchange.is_aborted = request.transport is None or request.transport.is_closing()
                raise
            finally:
                route = getattr(getattr(request, "_match_info", None), "route", None)
                exchange.template = getattr(getattr(route, "resource", None), "canonical", None)
