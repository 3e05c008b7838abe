"""uvicorn, whatever framework it serves."""

from __future__ import annotations

import gc
from typing import Any

from .. import asgi, native
from ..patching import around


def install(module: Any) -> None:
    @around(module.Config, "load")
    def load(original: Any, config: Any, /) -> None:
        original(config)
        config.loaded_app = asgi.marking(config.loaded_app)

    # uvicorn ends by its own signal, so Python's last collection never comes to tell garbage from a leak.
    @around(module.Server, "shutdown")
    def shutdown(original: Any, /, *args: Any, **kwargs: Any) -> Any:
        if gc.isenabled():
            gc.collect()
            native.note_collections()
        return original(*args, **kwargs)
