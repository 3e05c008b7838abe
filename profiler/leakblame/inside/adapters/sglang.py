"""SGLang's API server, scheduler and detokenizer. uvicorn's adapter marks a request; this follows it through them."""

from __future__ import annotations

from typing import Any

from .. import native, routes
from ..batches import Step
from ..engines import Engine
from ..patching import around, bracket

_engine = Engine(lambda rid: rid.encode(errors="replace"))


def _named_in(message: Any) -> list[str]:
    inner = getattr(message, "batch", None)
    named = [getattr(one, "rid", None) for one in (inner if isinstance(inner, list) else [message])]
    return [rid for rid in (*named, *(getattr(message, "rids", None) or ())) if rid and isinstance(rid, str)]


def _send(original: Any, manager: Any, /, *args: Any, **kwargs: Any) -> Any:
    sent = next(iter([*args, *kwargs.values()]), None)
    for one in sent if isinstance(sent, list) else [sent]:
        for rid in _named_in(one):
            routes.offer_id(rid)  # as in the response
            native.post_alias(native.current.get(0), rid)
    return original(manager, *args, **kwargs)


async def _handle_outputs(original: Any, manager: Any, outputs: Any, /) -> Any:
    with _engine.step(_named_in(outputs)):
        return await original(manager, outputs)


def _begin_message(dispatcher: Any, message: Any) -> Step | None:
    rids = _named_in(message)
    return _engine.step(rids) if rids else None


def _end_message(step: Step | None, *result: Any) -> None:
    if step:
        step.end()


def install(module: Any) -> None:
    name = module.__name__.rpartition(".")[2]
    if name == "tokenizer_manager":
        around(module.TokenizerManager, "_send_one_request")(_send)
        around(module.TokenizerManager, "_send_batch_request")(_send)
        around(module.TokenizerManager, "_handle_batch_output")(_handle_outputs)
    elif name == "scheduler":
        for method in ("run_batch", "process_batch_result"):
            _engine.as_a_step(module.Scheduler, method, lambda batch: [one.rid for one in batch.reqs])
    else:  # each process hands every message that it gets to one of these
        bracket(module.TypeBasedDispatcher, "__call__", _begin_message, _end_message)
