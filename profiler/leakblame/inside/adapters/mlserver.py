"""MLServer. uvicorn's and grpcio's adapters mark its requests; this follows them into batches and workers."""

from __future__ import annotations

import contextvars
from typing import Any

from .. import batches, native, routes
from ..patching import around, bracket

_waiting: dict[int, int] = {}
"""The handles of requests that are waiting for a batch, by the payload's id()."""
_steps: dict[int, int] = {}
"""The handle of each batch's step, by the batch's id()."""
_in_this_batch: contextvars.ContextVar[list[int] | None] = contextvars.ContextVar("leakblame_batch", default=None)


def _prepared(ignored: None, payload: Any = None) -> None:
    routes.offer_id(getattr(payload, "id", None))


async def _wait_for_a_batch(original: Any, batcher: Any, req: Any, /) -> Any:
    _waiting[id(req)] = native.current.get(0)
    try:
        return await original(batcher, req)
    finally:
        _waiting.pop(id(req), None)


def _batch(original: Any, batch: Any, /, *args: Any, **kwargs: Any) -> None:
    """Begins a batch's step. The batcher next starts a task for the batch, which inherits the context set here."""
    original(batch, *args, **kwargs)
    handles = [_waiting.get(id(payload), 0) for payload in getattr(batch, "inference_requests", {}).values()]
    _in_this_batch.set(handles)
    _steps[id(batch)] = batches.Step(handles).handle


def _answering(batcher: Any, batch: Any, task: Any) -> int:
    return _steps.pop(id(batch), 0)


async def _dispatch(original: Any, dispatcher: Any, request_message: Any, /) -> Any:
    batches.hand_over(_in_this_batch.get() or [native.current.get(0)], str(getattr(request_message, "id", "")))
    return await original(dispatcher, request_message)


async def _work(original: Any, worker: Any, request: Any, /) -> Any:
    with batches.Step(batches.handed_over(str(getattr(request, "id", "")))):
        return await original(worker, request)


def install(module: Any) -> None:
    name = module.__name__.rpartition(".")[2]
    if name == "dataplane":
        bracket(module.DataPlane, "_prepare_payload", lambda *ignored, **named: None, _prepared)
    elif name == "adaptive":
        around(module.AdaptiveBatcher, "predict")(_wait_for_a_batch)
        around(module.BatchedRequests, "__init__")(_batch)
        bracket(module.AdaptiveBatcher, "_predict_callback", _answering, lambda step, *result: native.end_step(step))
    elif name == "dispatcher":
        around(module.Dispatcher, "dispatch_request")(_dispatch)
    else:
        around(module.Worker, "_process_request")(_work)
