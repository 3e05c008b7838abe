"""KServe. uvicorn's and grpcio's adapters mark its requests; this gives them the ID in their body."""

from __future__ import annotations

from typing import Any

from .. import routes
from ..patching import around


async def _infer(original: Any, plane: Any, model_name: Any, request: Any, /, *args: Any, **kwargs: Any) -> Any:
    id = getattr(request, "id", None)
    routes.offer_id(id if isinstance(id, str) else None)
    return await original(plane, model_name, request, *args, **kwargs)


def install(module: Any) -> None:
    around(module.DataPlane, "infer")(_infer)
