"""LitServe's inference workers. The ID is LitServe's uid, and the label is the name of the LitAPI's class."""

from __future__ import annotations

from typing import Any

from .. import batches, native
from ..patching import around, bracket

_handles: dict[str, int] = {}
_label, _streams = "model", False


def _responding(loop: Any, *args: Any, **kwargs: Any) -> None:
    """A loop puts a START response when it takes a request from the queue, and others as it answers."""
    given = dict(zip(("transport", "response_queue_id", "uid", "response_data", "status"), args), **kwargs)
    uid, status = given["uid"], given["status"]
    if status == "START":
        _handles[uid] = native.begin(str(uid), _label)
        native.current.set(_handles[uid])
    elif status != "OK" or not _streams:
        native.end(_handles.pop(uid, 0), None, status == "ERROR")


def install(module: Any) -> None:
    base = __import__("litserve.loops.base", fromlist=["_"])
    base.LitAPIStatus.START  # noqa: B018 (raises on a version that does not say when a request starts)
    bracket(base.LitLoop, "put_response", _responding, lambda *ignored: None)

    @around(base.LitLoop, "get_batch_requests")
    def take_batch(original: Any, /, *args: Any, **kwargs: Any) -> Any:
        taken = original(*args, **kwargs)
        batches.gather(_handles.get(request[1], 0) for request in taken[0])
        return taken

    def starting(loop: Any, lit_api: Any, *args: Any, **kwargs: Any) -> None:
        global _label, _streams
        _label, _streams = type(lit_api).__name__, bool(getattr(lit_api, "stream", False))

    for name in ("SingleLoop", "BatchedLoop", "StreamingLoop", "BatchedStreamingLoop"):
        bracket(getattr(module, name), "__call__", starting, lambda *ignored: None)
