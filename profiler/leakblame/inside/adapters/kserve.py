"""KServe. uvicorn's and grpcio's adapters mark its requests; this gives them the ID in their body."""

from __future__ import annotations

from typing import Any

from .. import routes
from ..patching import around


def _infer(original: Any, /, *args: Any, **kwargs: Any) -> Any:
    id = getattr(kwargs.get("request", args[2] if len(args) > 2 else None), "id", None)
    routes.offer_id(id if isinstance(id, str) else None)
    return original(*args, **kwargs)


def install(module: Any) -> None:
    around(module.DataPlane, "infer")(_infer)
