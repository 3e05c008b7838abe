"""Ray Serve's replicas. The label is the deployment's name."""

from __future__ import annotations

import contextlib
import weakref
from collections.abc import Iterator
from typing import Any

from .. import asgi, batches, native
from ..patching import around
from ..request import ABORTED, ERROR, OK, outcome_of

_waiting: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()
"""The handles of requests that are waiting for a batch, by the future that the batch will resolve."""


def _outcome_of_status(code: str) -> int:
    """Converts an HTTP status's number, or a gRPC status's name, to an outcome."""
    if code in ("499", "CANCELLED"):
        return ABORTED
    return OK if code == "OK" or (code.isdigit() and code[0] not in "45") else ERROR


@contextlib.contextmanager
def _wrap(original: Any, replica: Any, request_metadata: Any, /, *args: Any, **kwargs: Any) -> Iterator[Any]:
    label, outcome = getattr(getattr(replica, "_deployment_id", None), "name", "deployment"), OK
    outer, handle = native.current.get(0), native.begin(str(getattr(request_metadata, "request_id", "")), label)
    native.current.set(handle)
    asgi.marked_otherwise.add(handle)

    def note_status(code: Any) -> Any:
        nonlocal outcome
        outcome = _outcome_of_status(str(code))
        return tell_ray(code)

    try:
        with original(replica, request_metadata, *args, **kwargs) as tell_ray:
            try:
                yield note_status if callable(tell_ray) else tell_ray
            except BaseException as error:  # Ray may swallow it
                outcome = outcome_of(type(error))
                raise
    finally:
        asgi.marked_otherwise.discard(handle)
        native.current.set(outer)
        native.end(handle, None, outcome)


def _queue(original: Any, request: Any, /, *args: Any, **kwargs: Any) -> None:
    original(request, *args, **kwargs)
    with contextlib.suppress(AttributeError, TypeError):
        _waiting[request.future] = native.current.get(0)


async def _run_batch(original: Any, queue: Any, func_future: Any, futures: Any, /, *args: Any, **kwargs: Any) -> Any:
    with batches.Step(_waiting.pop(future, 0) for future in futures):
        return await original(queue, func_future, futures, *args, **kwargs)


async def _stream_batch(
    original: Any, queue: Any, func_generator: Any, initial_futures: Any, /, *args: Any, **kwargs: Any
) -> Any:
    return await _run_batch(original, queue, func_generator, initial_futures, *args, **kwargs)


def install(module: Any) -> None:
    if module.__name__ == "ray.serve.batching":
        around(module._SingleRequest, "__init__")(_queue)
        around(module._BatchQueue, "_assign_func_results")(_run_batch)
        around(module._BatchQueue, "_consume_func_generator")(_stream_batch)
    else:
        method = "_wrap_request" if hasattr(module.Replica, "_wrap_request") else "_wrap_user_method_call"
        around(module.Replica, method)(_wrap)
