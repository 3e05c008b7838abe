"""TorchServe's Python workers."""

from __future__ import annotations

from typing import Any

from .. import batches, native
from ..patching import around, bracket
from ..request import ERROR, OK


def _begin(service: Any, batch: Any) -> tuple[Any, list[int]]:
    return service.context, batches.begin([one.get("requestId") for one in batch], str(service.context.model_name))


def _end(begun: tuple[Any, list[int]], reply: Any = None) -> None:
    """Ends a batch's requests.
    TorchServe swallows the handler's exceptions, so the outcome comes from the status at the start of the reply."""
    context, handles = begun
    native.current.set(0)
    refused = reply is None or int.from_bytes(reply[:4], "big") >= 400
    for place, handle in enumerate(handles):
        failed = refused
        try:
            failed = refused or (context.get_response_status(place)[0] or 0) >= 400
        finally:
            batches.end(handle, ERROR if failed else OK)


def install(module: Any) -> None:
    if module.__name__ == "ts.service":
        bracket(module.Service, "predict", _begin, _end)
        return

    @around(module, "predict")
    async def predict(original: Any, service: Any, batch: Any, /) -> Any:
        handles, reply = _begin(service, batch)[1], b"\xff"
        try:
            reply = await original(service, batch)
            return reply
        finally:
            for handle in handles:
                batches.end(handle, ERROR if int.from_bytes(reply[:4], "big") >= 400 else OK)
