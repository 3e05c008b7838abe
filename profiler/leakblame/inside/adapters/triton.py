"""Marks the requests of a model that runs in one of Triton's Python backend processes, which Triton calls stubs."""

from __future__ import annotations

import os
import threading
import types
from typing import Any

from .. import batches, native
from ..patching import around, bracket, intercept
from ..request import ABORTED, ERROR, OK
from ..triton_calls import Calls
from ..triton_region import Region

_FINAL = 1


class _Model:
    def __init__(self, module: Any) -> None:
        with open("/proc/self/cmdline", "rb") as file:
            _, path, region, *_ = map(os.fsdecode, file.read().split(b"\0"))
        self.name = os.path.basename(os.path.dirname(os.path.dirname(path)))
        self.region, self.calls = Region(region, module.TritonPythonModel.execute), Calls()
        self.open: dict[int, str] = {}
        """The ID of each request in flight, by its handle."""
        self.handles: dict[int, int] = {}
        """Handles, by the id() of a request or of its response sender."""
        self.follows_coroutines = False
        self.cancelled: set[int] = set()
        self.awaited: dict[int, list[int]] = {}
        """The handles for each coroutine from an `async def execute`, by its id(), until the stub runs it."""

    def initializing(self, model: Any, arguments: Any) -> None:
        self.name = arguments["model_name"]

    def executing(self, model: Any, requests: Any) -> list[int]:
        self.region.read(requests, not self.open)
        handles = []
        for request in requests:
            name = request.request_id() or self.calls.caller_of(request)
            handle = self.handles[id(request)] = native.begin(name, self.name)
            self.open[handle] = name
            handles.append(handle)
        self.region.owner = batches.join(handles)
        return handles

    def executed(self, handles: list[int], responses: Any = ()) -> None:
        """Runs after `execute`. If it returned a coroutine, the request stays current so that the task inherits it."""
        if isinstance(responses, types.CoroutineType):
            self.awaited = {id(responses): handles}
            _follow_coroutines(self)
        else:
            native.current.set(0)
            self.answered(handles, responses)

    def answered(self, handles: list[int], responses: Any = ()) -> None:
        """Ends the requests that `execute` has answered. A decoupled model returns None, and answers later. Any other
        model may have sent some of its responses itself."""
        if responses is not None:
            whole = isinstance(responses, list) and len(responses) == len(handles)
            for place, handle in enumerate(handles):
                self.end(handle, not whole or _has_error(responses[place]))

    def scheduling(self, coroutine: Any, *args: Any, **kwargs: Any) -> list[int]:
        return self.awaited.pop(id(coroutine), [])

    def scheduled(self, handles: list[int], future: Any = None) -> None:
        def done(future: Any) -> None:
            self.answered(handles, () if future.cancelled() or future.exception() else future.result())

        if handles and future:
            future.add_done_callback(done)

    def was_asked_if_cancelled(self, asked: Any, is_cancelled: bool = False) -> None:
        """Notes a cancellation. Asking takes a round trip to the server, so we rely on the model's own calls."""
        if is_cancelled and id(asked) in self.handles:
            self.cancelled.add(self.handles[id(asked)])

    def end(self, handle: int, failed: bool) -> None:
        if self.open.pop(handle, None) is None:
            return
        batches.end(handle, ABORTED if handle in self.cancelled else ERROR if failed else OK)
        self.cancelled.discard(handle)
        for key, known in self.handles.copy().items():
            if known == handle:
                self.handles.pop(key, None)

    def got_sender(self, request: Any, sender: Any = None) -> None:
        if sender is not None and id(request) in self.handles:
            self.handles[id(sender)] = self.handles[id(request)]

    def sending(self, sender: Any, response: Any = None, flags: int = 0) -> tuple[int, bool, bool]:
        return self.handles.get(id(sender), 0), bool(int(flags) & _FINAL), _has_error(response)

    def sent(self, what: tuple[int, bool, bool], *result: Any) -> None:
        if what[1] or what[2]:
            self.end(what[0], what[2])

    def called(self, ignored: None, response: Any = None) -> None:
        self.calls.withdraw()
        if hasattr(response, "has_error"):
            self.region.note_call(response)

    def calling(self, request: Any, *args: Any, **kwargs: Any) -> None:
        self.region.note_call(request)
        handle = native.current.get(0)
        self.calls.announce(request, self.open.get(handle, "") if len(self.open) == 1 else "")


def _has_error(response: Any) -> bool:
    return bool(getattr(response, "has_error", bool)())


def install(module: Any) -> None:
    if not hasattr(module, "TritonPythonModel"):
        return
    model, owner, api = _Model(module), module.TritonPythonModel, __import__("c_python_backend_utils")
    intercept(owner, "execute", model.executing, model.executed)
    if hasattr(owner, "initialize"):
        intercept(owner, "initialize", model.initializing, lambda *ignored: None)
    bracket(api.InferenceRequest, "get_response_sender", lambda request: request, model.got_sender)
    bracket(api.InferenceResponseSender, "send", model.sending, model.sent)
    bracket(api.InferenceRequest, "exec", model.calling, model.called)
    for asked in (api.InferenceRequest, api.InferenceResponseSender):
        if hasattr(asked, "is_cancelled"):
            bracket(asked, "is_cancelled", lambda one: one, model.was_asked_if_cancelled)

    _follow_threads()


def _follow_coroutines(model: _Model) -> None:
    """Wraps the two asyncio functions by which the stub runs a coroutine. It looks them up at each use."""
    if not model.follows_coroutines:
        model.follows_coroutines, asyncio = True, __import__("asyncio")
        bracket(asyncio, "run", model.scheduling, model.answered)
        bracket(asyncio, "run_coroutine_threadsafe", model.scheduling, model.scheduled)


def _follow_threads() -> None:
    """Makes new threads inherit the current request, because a decoupled model answers from its own threads."""
    starting: dict[int, int] = {}

    @around(threading.Thread, "start")
    def start(original: Any, thread: Any, /) -> Any:
        starting[id(thread)] = native.current.get(0)
        try:
            return original(thread)  # this returns once the thread has reached the method below
        finally:
            starting.pop(id(thread), None)

    @around(threading.Thread, "_bootstrap_inner")
    def run(original: Any, thread: Any, /) -> Any:
        native.current.set(starting.get(id(thread), 0))
        return original(thread)
