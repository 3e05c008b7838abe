"""BentoML. uvicorn's adapter marks its requests; this gives them BentoML's own IDs, and follows them into batches."""

from __future__ import annotations

from typing import Any

from .. import batches, native
from ..patching import around

_waiting: dict[int, int] = {}


def install(module: Any) -> None:
    trace_context = __import__("bentoml._internal.context", fromlist=["_"]).trace_context
    dispatcher = __import__("bentoml._internal.marshal.dispatcher", fromlist=["_"]).CorkDispatcher

    @around(module.ServiceAppFactory, "api_endpoint_wrapper")
    async def endpoint(original: Any, /, *args: Any, **kwargs: Any) -> Any:
        if isinstance(number := getattr(trace_context, "request_id", None), int):
            native.set_id(native.current.get(0), f"{number:016x}")
        return await original(*args, **kwargs)

    @around(dispatcher, "inbound_call")
    async def inbound(original: Any, self: Any, data: Any, /) -> Any:
        _waiting[id(data)] = native.current.get(0)
        try:
            return await original(self, data)
        finally:
            _waiting.pop(id(data), None)

    @around(dispatcher, "outbound_call")
    async def outbound(original: Any, self: Any, inputs_info: Any, /, *args: Any, **kwargs: Any) -> Any:
        with batches.Step(_waiting.get(id(getattr(job, "data", None)), 0) for job in inputs_info):
            return await original(self, inputs_info, *args, **kwargs)
