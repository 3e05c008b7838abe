"""uvicorn, whatever framework it serves."""

from __future__ import annotations

import functools
import gc
from typing import Any

from .. import asgi, native
from ..patching import around, replace


def _mark_requests(cycle: Any) -> None:
    original = cycle.run_asgi
    replace(cycle, "run_asgi", lambda self, app: original(self, functools.partial(asgi.serve, app)))


def install(module: Any) -> None:
    """Classes are patched, not the loaded application, so that open connections are reached by an attach too."""
    if module.__name__ != "uvicorn.server":
        _mark_requests(module.RequestResponseCycle)
        return

    # uvicorn ends by its own signal, so Python's last collection never comes to tell garbage from a leak.
    @around(module.Server, "shutdown")
    def shutdown(original: Any, /, *args: Any, **kwargs: Any) -> Any:
        if gc.isenabled():
            gc.collect()
            native.note_collections()
        return original(*args, **kwargs)
