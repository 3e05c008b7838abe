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


def _announce(*arguments: Any) -> None:
    for sent in arguments:
        for one in sent if isinstance(sent, list) else [sent]:
            for rid in _named_in(one):
                routes.offer_id(rid)  # this is the ID that the response has
                native.post_alias(native.current.get(0), rid)


# These methods are plain in the older releases, and coroutines in the newer.
def _send(original: Any, manager: Any, /, *args: Any, **kwargs: Any) -> Any:
    _announce(*args)
    return original(manager, *args, **kwargs)


async def _send_async(original: Any, manager: Any, /, *args: Any, **kwargs: Any) -> Any:
    _announce(*args)
    return await original(manager, *args, **kwargs)


def _handle_outputs(original: Any, manager: Any, recv_obj: Any, /) -> Any:
    with _engine.step(_named_in(recv_obj)):
        return original(manager, recv_obj)


async def _handle_outputs_async(original: Any, manager: Any, recv_obj: Any, /) -> Any:
    with _engine.step(_named_in(recv_obj)):
        return await original(manager, recv_obj)


def _begin_message(dispatcher: Any, message: Any) -> Step | None:
    rids = _named_in(message)
    return _engine.step(rids) if rids else None


def _end_message(step: Step | None, *result: Any) -> None:
    if step:
        step.end()


def install(module: Any) -> None:
    name = module.__name__.rpartition(".")[2]
    if name == "tokenizer_manager":
        around(module.TokenizerManager, "_send_one_request")(_send, _send_async)
        if hasattr(module.TokenizerManager, "_send_batch_request"):
            around(module.TokenizerManager, "_send_batch_request")(_send, _send_async)
        around(module.TokenizerManager, "_handle_batch_output")(_handle_outputs, _handle_outputs_async)
    elif name == "scheduler":
        for method in ("run_batch", "process_batch_result"):
            _engine.as_a_step(module.Scheduler, method, lambda batch: [one.rid for one in batch.reqs])
    elif getattr(vars(module).get("TypeBasedDispatcher"), "__module__", None) == module.__name__:
        # Each process passes every message that it gets to one of these dispatchers. The class has moved between two
        # modules, so only the module that defines it is patched.
        bracket(module.TypeBasedDispatcher, "__call__", _begin_message, _end_message)
