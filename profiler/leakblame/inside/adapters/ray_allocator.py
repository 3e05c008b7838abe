"""Hides the shim's LD_PRELOAD from Ray, which does not use its bundled jemalloc if that variable is set.

The shim puts itself back into each child's environment.
"""

from __future__ import annotations

import os
from typing import Any

from ..patching import around


def install(module: Any) -> None:
    @around(module, "start_ray_process")
    def start(original: Any, /, *args: Any, **kwargs: Any) -> Any:
        preload = os.environ.get("LD_PRELOAD", "")
        if ":" in preload or not preload.endswith("/libleakblame.so"):
            return original(*args, **kwargs)
        del os.environ["LD_PRELOAD"]
        try:
            return original(*args, **kwargs)
        finally:
            os.environ["LD_PRELOAD"] = preload
