"""Flask under any server, its own included."""

from __future__ import annotations

from typing import Any

from .. import wsgi
from ..patching import around


def install(module: Any) -> None:
    @around(module.Flask, "__call__")
    def call(original: Any, app: Any, /, environ: Any, start_response: Any) -> Any:
        return wsgi.serve(original.__get__(app), environ, start_response)
