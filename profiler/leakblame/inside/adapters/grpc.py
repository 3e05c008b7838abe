"""grpcio's servers, threaded and asyncio. The label is the method's full name."""

from __future__ import annotations

import functools
import inspect
from typing import Any

from .. import native
from ..fitting import Misfit
from ..patching import around
from ..request import ABORTED, ERROR, OK, outcome_of, request
from ..routes import model_name, trace_id

_SHAPES = ("unary_unary", "unary_stream", "stream_unary", "stream_stream")
_NAMING_A_MODEL = ("/inference.GRPCInferenceService/ModelInfer",)
_MOST_METHODS = 1000
_marked: dict[str, tuple[Any, Any]] = {}


def _has_lost_its_client(context: Any) -> bool:
    """Whether the client has cancelled the call, or the call's deadline has passed."""
    if hasattr(context, "is_active"):
        return not context.is_active()
    return bool(getattr(context, "cancelled", bool)())


def _ending(label: str, raised: int, message: Any, context: Any) -> tuple[str | None, int]:
    """Returns the call's final label, or None if that is unchanged, and its outcome."""
    code = context.code() if hasattr(context, "code") else None
    name = getattr(code, "name", code)  # grpcio 1.68's asyncio server gives a number
    is_aborted = name in ("CANCELLED", 1) or (not name and _has_lost_its_client(context))
    outcome = max(raised, ABORTED if is_aborted else ERROR if name and name != "OK" else OK)
    model = label in _NAMING_A_MODEL and model_name(str(getattr(message, "model_name", "")), outcome == OK)
    return f"{label} {model}" if model else None, outcome


def _request_id(message: Any, context: Any, *more: Any) -> Any:
    metadata = dict(tuple(context.invocation_metadata() or ()))
    return metadata.get("x-request-id") or trace_id(metadata.get("traceparent"))


class _Call(request):
    _begin = "begin_call"

    def __exit__(self, error_type: type[BaseException] | None, *details: object) -> None:
        self._final_label, self._outcome = _ending(str(self._label), outcome_of(error_type), *self._arguments[:2])
        super().__exit__(error_type)


def _marking(label: str, behaviour: Any) -> Any:
    """Wraps a handler so that each call is marked. A plain function, the usual case, calls the shim directly."""
    if (
        inspect.iscoroutinefunction(behaviour)
        or inspect.isasyncgenfunction(behaviour)
        or inspect.isgeneratorfunction(behaviour)
    ):
        return _Call(lambda *args: _request_id(*args), label)(behaviour)

    @functools.wraps(behaviour)
    def marked(message: Any, context: Any, *more: Any) -> Any:
        handle, raised = native.begin_call(_request_id(message, context), label), OK
        token = native.current.set(handle)
        try:
            return behaviour(message, context, *more)
        except BaseException as error:
            raised = outcome_of(type(error))
            raise
        finally:
            native.current.reset(token)
            final_label, outcome = _ending(label, raised, message, context)
            native.end(handle, final_label, outcome)

    return marked


def _mark(method: Any, handler: Any) -> Any:
    if not hasattr(handler, "_replace") or (len(_marked) >= _MOST_METHODS and method not in _marked):
        return handler
    known = _marked.get(method)
    if not known or known[0] is not handler:
        label = method.decode(errors="replace") if isinstance(method, bytes) else method
        behaviours = {shape: _marking(label, getattr(handler, shape)) for shape in _SHAPES if getattr(handler, shape)}
        known = _marked[method] = handler, handler._replace(**behaviours)
    return known[1]


def install(module: Any) -> None:
    if module.__name__ == "grpc._server":

        @around(module, "_find_method_handler")
        def find(original: Any, rpc_event: Any, /, *args: Any, **kwargs: Any) -> Any:
            registered = next((one.name() for one in args if hasattr(one, "handler") and hasattr(one, "name")), None)
            return _mark(registered or rpc_event.call_details.method, original(rpc_event, *args, **kwargs))

        return

    class Marker(module.ServerInterceptor):  # type: ignore[misc]
        async def intercept_service(self, continuation: Any, details: Any) -> Any:
            return _mark(details.method, await continuation(details))

    if module.Server.__init__.__code__.co_varnames[3] != "interceptors":
        raise Misfit("Server takes other arguments")

    @around(module.Server, "__init__")
    def create(original: Any, /, *args: Any, **kwargs: Any) -> None:
        if len(args) > 3:
            args = (*args[:3], (Marker(), *(args[3] or ())), *args[4:])
        original(*args, **kwargs)
