"""Tornado's request handlers."""

from __future__ import annotations

from typing import Any

from ..patching import around
from ..routes import Exchange, id_in


def _template(path: str, unnamed: Any, named: Any) -> str:
    """Its routes are regular expressions, so the template is the path without what they captured."""
    for name, value in [*(("id", value) for value in unnamed), *named.items()]:
        before, found, after = path.rpartition(value) if value and isinstance(value, str) else ("", "", path)
        path = f"{before}{{{name}}}{after}" if found else path
    return path


def install(module: Any) -> None:
    @around(module.RequestHandler, "_execute")
    async def execute(original: Any, handler: Any, /, *args: Any, **kwargs: Any) -> Any:
        request = handler.request
        with Exchange(request.method, request.path, id_in(request.headers)) as exchange:
            result = await original(handler, *args, **kwargs)
            exchange.status = handler.get_status()
            unnamed, named = handler.path_args or (), handler.path_kwargs or {}
            template = _template(request.path, unnamed, named)
            # An escaped value is not found in the path, and a pattern may vary without capturing.
            exchange.template = template if "{" in template and "%" not in template else None
            return result
