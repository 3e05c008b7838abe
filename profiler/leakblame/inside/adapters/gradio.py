"""Gradio's queue, whose events are run after the HTTP request that queued them has ended."""

from __future__ import annotations

from typing import Any

from .. import batches, routes
from ..patching import around, bracket
from ..request import ABORTED, ERROR, outcome_of

_failed: dict[int, bool] = {}
"""Whether each event that is being run has failed, by the event's id()."""


def _id(event: Any) -> Any:
    id, _ = routes.id_and_length(getattr(getattr(event, "request", None), "headers", {}))
    return id or getattr(event, "_id", None)


async def _process(original: Any, queue: Any, events: Any, /, *args: Any, **kwargs: Any) -> Any:
    function, given = getattr(events[0], "fn", None) if events else None, list(events)
    name = getattr(function, "api_name", None) or getattr(function, "name", "event")
    handles, raised = batches.begin(map(_id, given), f"/{name}"), None
    _failed.update(dict.fromkeys(map(id, given), False))
    try:
        return await original(queue, events, *args, **kwargs)
    except BaseException as error:
        raised = type(error)
        raise
    finally:
        for event, handle in zip(given, handles):
            outcome = ERROR if _failed.pop(id(event), False) else outcome_of(raised)
            batches.end(handle, outcome if getattr(event, "alive", True) else ABORTED)


def _sending(queue: Any, event: Any, event_message: Any) -> None:
    if getattr(event_message, "success", True) is False and id(event) in _failed:
        _failed[id(event)] = True


def install(module: Any) -> None:
    around(module.Queue, "process_events")(_process)
    bracket(module.Queue, "send_message", _sending, lambda *ignored: None)
