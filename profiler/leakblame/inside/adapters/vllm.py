"""vLLM's API server, engine and workers. uvicorn's adapter marks a request; this follows it through their steps."""

from __future__ import annotations

import re
from typing import Any

from .. import native, routes
from ..batches import Step
from ..engines import Engine, remember
from ..patching import around, bracket, replace
from ..vllm_worker import WorkersStep, scheduled

_SAMPLE = re.compile(r"^\d+_")
"""The prefix that vLLM adds to an ID when n > 1, where each sample is a separate request in the engine."""
_OF_PROMPTS = "cmpl|embd|score|rerank|classify|pool|pooling|generative-scoring"
"""The prefixes of the IDs to which vLLM appends each prompt's number."""
_WRAPPED = re.compile(rf"(?:chatcmpl-(.+)|(?:{_OF_PROMPTS})-(.+)-\d+|(.+))-[0-9a-f]{{8}}")
_PROMPT = re.compile(rf"^((?:{_OF_PROMPTS})-.+)-\d+$")
_handles: dict[int, int] = {}
"""In the API server, each request's handle, by the hash of vLLM's own ID for it."""
_outputs_step = 0


def _look_up(inner: str) -> bytes:
    """Recovers the client's ID from vLLM's own, as far as possible, for a request that was not announced."""
    parts = _WRAPPED.fullmatch(_SAMPLE.sub("", inner))
    return (next(filter(None, parts.groups())) if parts else inner).encode(errors="replace")


_engine = Engine(_look_up)
_worker = WorkersStep(_engine)


def _adding(processor: Any, request: Any, prompt: Any, parent_req: Any = None, *args: Any, **kwargs: Any) -> None:
    """Announces a request just before the API server sends it to the engine."""
    handle, inner = native.current.get(0), request.request_id
    external = getattr(request, "external_req_id", None) or (parent_req or request).request_id
    routes.offer_id(_PROMPT.sub(r"\1", external))  # this is the ID that the response has
    native.post_alias(handle, inner)
    remember(_handles, inner, handle)


def _begin_outputs(processor: Any, engine_core_outputs: Any, *args: Any, **kwargs: Any) -> Step:
    global _outputs_step
    step = _engine.step(one.request_id for one in engine_core_outputs)
    _outputs_step = step.handle
    return step


def _turn_to(original: Any, processor: Any, req_state: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Makes an output's request the current one. vLLM calls this method first for each output of a step, so the work
    that follows belongs to that request."""
    native.current.set(_handles.get(hash(getattr(req_state, "request_id", None))) or _outputs_step)
    return original(processor, req_state, *args, **kwargs)


def _itself(request: Any) -> list[str]:
    return [request.request_id]


def _end_scheduling(step: Step, output: Any = None) -> None:
    try:
        native.add_to_step(step.handle, *map(_engine.clients_id, scheduled(output) if output else ()))
    finally:
        step.end()


def _begin_engine_step(engine: Any) -> Step:
    return _engine.step(one.request_id for one in engine.scheduler.running)


class _PassedOn:
    """A descriptor for a method that the worker's wrapper does not define, but forwards to its worker."""

    def __init__(self, name: str, before: Any) -> None:
        self._name, self._before = name, before

    def __get__(self, wrapper: Any, owner: Any = None) -> Any:
        if wrapper is None:
            raise AttributeError(self._name)
        method = getattr(wrapper.worker, self._name)
        return native.bracket(lambda *args, **kwargs: self._before(wrapper, *args, **kwargs), method, _worker.leave)


def _follow_worker(wrapper: Any) -> None:
    for name, before in (("execute_model", _worker.execute), ("sample_tokens", _worker.sample)):
        if hasattr(wrapper, name):
            bracket(wrapper, name, before, _worker.leave)
        else:
            replace(wrapper, name, _PassedOn(name, before))


def install(module: Any) -> None:
    name = module.__name__.rpartition(".")[2]
    if name == "output_processor":
        bracket(module.OutputProcessor, "add_request", _adding, lambda *ignored: None)
        bracket(module.OutputProcessor, "process_outputs", _begin_outputs, Step.end)
        around(module.OutputProcessor, "_update_stats_from_output")(_turn_to)
    elif name == "core":
        if hasattr(module.EngineCore, "preprocess_add_request"):
            _engine.as_a_step(module.EngineCore, "preprocess_add_request", _itself)
        _engine.as_a_step(module.EngineCore, "add_request", _itself)
        _engine.as_a_step(module.EngineCore, "abort_requests", list)
        bracket(module.EngineCoreProc, "_process_engine_step", _begin_engine_step, Step.end)
    elif name == "scheduler":
        bracket(module.Scheduler, "schedule", lambda *args, **kwargs: Step(()), _end_scheduling)
        _engine.as_a_step(module.Scheduler, "update_from_output", lambda output: output.num_scheduled_tokens)
        _engine.as_a_step(module.Scheduler, "_free_request", _itself)
    elif name == "multiproc_executor":
        if hasattr(module.WorkerProc, "_execute_worker_rpc"):
            bracket(module.WorkerProc, "_execute_worker_rpc", _worker.begin_call, _worker.end_call)
    elif name == "ray_utils":
        if getattr(module, "RayWorkerWrapper", None):  # it is None without Ray
            bracket(module.RayWorkerWrapper, "execute_model_ray", _worker.execute_whole, _worker.leave)
    elif getattr(vars(module).get("WorkerWrapperBase"), "__module__", None) == module.__name__:
        _follow_worker(module.WorkerWrapperBase)  # the class has moved between two modules
