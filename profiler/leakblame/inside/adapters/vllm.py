"""vLLM's API server, engine and workers. uvicorn's adapter marks a request; this follows it through their steps."""

from __future__ import annotations

import functools
import re
from typing import Any

from .. import native, routes
from ..batches import Step
from ..engines import Engine, remember
from ..patching import around, bracket, replace

_SAMPLE = re.compile(r"^\d+_")
"""With n > 1, each sample is a request of its own in the engine."""
_WRAPPED = re.compile(r"(?:chatcmpl-(.+)|(?:cmpl|embd)-(.+)-\d+|(.+))-[0-9a-f]{8}")
_PROMPT = re.compile(r"^((?:cmpl|embd)-.+)-\d+$")
_handles: dict[int, int] = {}
"""In the API server, by the hash of vLLM's own ID."""
_outputs_step = 0


def _look_up(inner: str) -> bytes:
    parent = _SAMPLE.sub("", inner)
    if found := native.find_alias(parent):
        return found
    parts = _WRAPPED.fullmatch(parent)
    return (next(filter(None, parts.groups())) if parts else inner).encode(errors="replace")


_engine = Engine(_look_up)


def _assign(original: Any, request: Any) -> Any:
    result = original(request)
    if isinstance(external := getattr(request, "external_req_id", None), str):
        routes.offer_id(_PROMPT.sub(r"\1", external))  # as in the response
        native.post_alias(native.current.get(0), request.request_id)
        remember(_handles, request.request_id, native.current.get(0))
    return result


def _begin_outputs(processor: Any, engine_core_outputs: Any, *args: Any, **kwargs: Any) -> Step:
    global _outputs_step
    step = _engine.step(one.request_id for one in engine_core_outputs)
    _outputs_step = step.handle
    return step


def _turn_to(original: Any, processor: Any, state: Any, /, *args: Any, **kwargs: Any) -> Any:
    """It is the first thing that is done with each output of a step, so what follows is that request's alone."""
    native.current.set(_handles.get(hash(getattr(state, "request_id", None))) or _outputs_step)
    return original(processor, state, *args, **kwargs)


def _itself(request: Any) -> list[str]:
    return [request.request_id]


def _scheduled(output: Any) -> list[str]:
    """What has finished since the last step is cleaned up in this one."""
    return [*output.num_scheduled_tokens, *output.finished_req_ids]


def _end_scheduling(step: Step, output: Any = None) -> None:
    try:
        native.add_to_step(step.handle, *map(_engine.clients_id, _scheduled(output) if output else ()))
    finally:
        step.end()


def _begin_engine_step(engine: Any) -> Step:
    return _engine.step(one.request_id for one in engine.scheduler.running)


class _WorkersStep:
    """It lasts from `execute_model` to the end of `sample_tokens`, a second call that follows if it gave no output.

    It is entered at each level that the calls pass, so that a plugin's wrapper of one is inside it too.
    """

    def __init__(self) -> None:
        self._step: Step | None = None
        self._depth, self._is_complete = 0, False

    def execute(self, wrapper: Any, scheduler_output: Any) -> None:
        if not self._depth:
            self._close()
            self._step = _engine.step(_scheduled(scheduler_output))
        self._depth += 1

    def sample(self) -> None:
        if self._step and not self._depth:
            self._step.resume()
        self._depth, self._is_complete = self._depth + 1, True

    def leave(self, ignored: None = None, output: Any = None) -> None:
        self._depth, self._is_complete = self._depth - 1, self._is_complete or output is not None
        if self._step and not self._depth:
            self._step.suspend()
            if self._is_complete:
                self._close()

    def _close(self) -> None:
        if self._step:
            native.end_step(self._step.handle)
        self._step, self._is_complete = None, False

    def begin_call(self, process: Any, call: Any) -> bool:
        method, arguments = call[:2]
        if method == "execute_model":
            self.execute(None, arguments[0])
        elif method == "sample_tokens":
            self.sample()
        return method in ("execute_model", "sample_tokens")

    def end_call(self, was_entered: bool, *result: Any) -> None:
        if was_entered:
            self.leave()

    def sampler_of(self, wrapper: Any) -> Any:
        """The wrapper has no such method, but passes the name on to its worker."""
        return native.bracket(lambda *args, **kwargs: self.sample(), wrapper.worker.sample_tokens, self.leave)


_worker = _WorkersStep()


def install(module: Any) -> None:
    name = module.__name__.rpartition(".")[2]
    if name == "input_processor":
        original = module.InputProcessor.assign_request_id
        assign = functools.wraps(original)(lambda request: _assign(original, request))
        replace(module.InputProcessor, "assign_request_id", staticmethod(assign))
    elif name == "output_processor":
        bracket(module.OutputProcessor, "process_outputs", _begin_outputs, Step.end)
        around(module.OutputProcessor, "_update_stats_from_output")(_turn_to)
    elif name == "core":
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
    else:
        bracket(module.WorkerWrapperBase, "execute_model", _worker.execute, _worker.leave)
        if "sample_tokens" not in vars(module.WorkerWrapperBase):
            replace(module.WorkerWrapperBase, "sample_tokens", property(_worker.sampler_of))
