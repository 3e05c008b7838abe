"""uvicorn, whatever framework it serves."""

from __future__ import annotations

from typing import Any

from .. import asgi
from ..patching import around


def install(module: Any) -> None:
    @around(module.Config, "load")
    def load(original: Any, config: Any, /) -> None:
        original(config)
        config.loaded_app = asgi.marking(config.loaded_app)
