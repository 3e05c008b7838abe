"""LitServe's inference workers. The ID is the client's or else LitServe's uid, and the label the LitAPI's class."""

from __future__ import annotations

from multiprocessing.managers import BaseProxy
from typing import Any

from .. import batches, native, routes
from ..patching import around, bracket
from ..request import ERROR, OK

_MOST_AT_ONCE = 4096
"""The most requests that are tracked.
A custom loop may answer in a way that we do not see, so entries could pile up."""
_is_a_worker = False
_taken: dict[str, None] = {}
"""The uids that this worker has taken from the queue, and has not yet started on."""
_begun: dict[str, tuple[int, bool]] = {}
"""For each uid that is being worked on: its handle, and whether its response is streamed."""


def _uid_of(item: Any) -> str | None:
    is_request = type(item) is tuple and len(item) == 4 and isinstance(item[2], float)
    return str(item[1]) if is_request else None


def _using_a_queue(proxy: Any, method: str, args: Any = (), *more: Any, **named: Any) -> str:
    """Runs before each call of a multiprocessing proxy.
    Every version and spec of LitServe passes requests through a manager's queue, so this sees them all."""
    if method in ("put", "put_nowait") and args and (uid := _uid_of(args[0])):
        routes.offer_id(uid)
        native.post_alias(native.current.get(0), uid)
    elif method in ("get", "get_nowait") and _is_a_worker and not _begun:
        native.current.set(0)  # the next payload is unpickled here, and does not belong to the last request
    return method


def _used_a_queue(method: str, result: Any = None) -> None:
    if method in ("get", "get_nowait") and (uid := _uid_of(result)):
        _taken[uid] = None
        if len(_taken) > _MOST_AT_ONCE:
            del _taken[next(iter(_taken))]


def _begin(uids: list[str], api: Any) -> None:
    global _is_a_worker
    _is_a_worker = True
    while len(_begun) > _MOST_AT_ONCE:
        batches.end(_begun.pop(next(iter(_begun)))[0], OK)
    handles = batches.begin([native.find_alias(uid) or uid for uid in uids], type(api).__name__)
    for uid, handle in zip(uids, handles):
        _taken.pop(uid, None)
        _begun[uid] = handle, bool(getattr(api, "stream", False))


def _calling_back(runner: Any, event_name: str, *args: Any, lit_api: Any = None, **kwargs: Any) -> None:
    if event_name == "on_before_decode_request" and _taken and not getattr(lit_api, "enable_async", False):
        _begin(list(_taken), lit_api)


async def _process_in_a_task(original: Any, loop: Any, request: Any, lit_api: Any, /, *args: Any, **kwargs: Any) -> Any:
    if uid := _uid_of(request):
        _begin([uid], lit_api)
    return await original(loop, request, lit_api, *args, **kwargs)


def _responding(loop: Any, *args: Any, **kwargs: Any) -> None:
    given = dict(zip(("transport", "response_queue_id", "uid", "response_data", "status"), args), **kwargs)
    uid, status = str(given["uid"]), given["status"]
    if status == "START":
        return
    _taken.pop(uid, None)
    handle, is_streamed = _begun.get(uid, (0, False))
    if handle and (status != "OK" or not is_streamed):
        del _begun[uid]
        batches.end(handle, ERROR if status == "ERROR" else OK)
    elif not handle:
        _begun.pop(uid, None)


def install(module: Any) -> None:
    base = __import__("litserve.loops.base", fromlist=["_"])
    bracket(base.LitLoop, "put_response", _responding, lambda *ignored: None)
    bracket(base.CallbackRunner, "trigger_event", _calling_back, lambda *ignored: None)
    around(module.SingleLoop, "_process_single_request")(_process_in_a_task)
    around(module.StreamingLoop, "_process_streaming_request")(_process_in_a_task)
    bracket(BaseProxy, "_callmethod", _using_a_queue, _used_a_queue)
