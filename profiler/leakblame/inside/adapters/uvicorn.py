"""uvicorn, whatever framework it serves."""

from __future__ import annotations

import functools
import gc
from typing import Any

from .. import asgi, native
from ..patching import around, replace


def _mark_requests(cycle: Any) -> None:
    original_run, original_send = cycle.run_asgi, cycle.send

    @functools.wraps(original_run)
    def run_asgi(self: Any, app: Any) -> Any:
        return original_run(self, functools.partial(asgi.serve, lambda: self.disconnected, app))

    @functools.wraps(original_send)
    async def send(self: Any, message: Any) -> Any:
        native.note_sent(self.scope, message, self.disconnected)
        return await original_send(self, message)

    replace(cycle, "run_asgi", run_asgi)
    replace(cycle, "send", send)


def install(module: Any) -> None:
    """Classes are patched, not the loaded application, so that open connections are reached by an attach too."""
    if module.__name__ != "uvicorn.server":
        _mark_requests(module.RequestResponseCycle)
        return

    # uvicorn ends by its own signal, so no exit hook runs, and no last collection tells garbage from a leak.
    @around(module.Server, "shutdown")
    def shutdown(original: Any, /, *args: Any, **kwargs: Any) -> Any:
        native.look_at_the_end()
        if gc.isenabled():
            gc.collect()
            native.note_collections()
        return original(*args, **kwargs)
