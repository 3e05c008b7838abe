"""uvicorn, whatever framework it serves."""

from __future__ import annotations

import functools
import gc
from typing import Any

from .. import asgi, native
from ..patching import around, replace, substitute


def _mark_requests(cycle: Any) -> None:
    original_run, original_send = cycle.run_asgi, cycle.send

    @substitute(cycle, "run_asgi")
    async def run_asgi(self: Any, app: Any) -> Any:
        return await original_run(self, functools.partial(asgi.serve, lambda: self.disconnected, app))

    @substitute(cycle, "send")
    async def send(self: Any, message: Any) -> Any:
        native.note_sent(self.scope, message, self.disconnected)
        return await original_send(self, message)


def _mark_websockets(protocol: Any) -> None:
    def marked_app(self: Any) -> Any:
        return functools.partial(asgi.serve, bool, vars(self)["app"])

    name = "asgi_send" if hasattr(protocol, "asgi_send") else "send"
    original_send = getattr(protocol, name)
    replace(protocol, "app", property(marked_app, lambda self, app: vars(self).update(app=app)))

    @substitute(protocol, name)
    async def send(self: Any, message: Any) -> Any:
        asgi.note_handshake(self.scope, message)
        return await original_send(self, message)


def install(module: Any) -> None:
    """Patches uvicorn's classes rather than the loaded application, so that an attach also reaches open connections."""
    if module.__name__.startswith("uvicorn.protocols.websockets."):
        for one in list(vars(module).values()):
            if isinstance(one, type) and one.__module__ == module.__name__ and hasattr(one, "run_asgi"):
                _mark_websockets(one)
        return
    if module.__name__ != "uvicorn.server":
        _mark_requests(module.RequestResponseCycle)
        return

    # uvicorn exits by raising a signal, so no exit hook runs. Make the last heap walk here, and the last collection,
    # which tells garbage from a leak.
    @around(module.Server, "shutdown")
    async def shutdown(original: Any, /, *args: Any, **kwargs: Any) -> Any:
        native.walk_at_the_end()
        if gc.isenabled():
            gc.collect()
            native.note_collections()
        return await original(*args, **kwargs)
