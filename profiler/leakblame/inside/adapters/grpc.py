"""grpcio's servers, threaded and asyncio. The label is the method's full name."""

from __future__ import annotations

from typing import Any

from ..patching import around
from ..request import request
from ..routes import trace_id

_SHAPES = ("unary_unary", "unary_stream", "stream_unary", "stream_stream")
_NAMING_A_MODEL = ("/inference.GRPCInferenceService/ModelInfer",)
_MOST_METHODS = 1000
_marked: dict[str, tuple[Any, Any]] = {}


def _has_lost_its_client(context: Any) -> bool:
    """It has cancelled the call, or its deadline has passed."""
    if hasattr(context, "is_active"):
        return not context.is_active()
    return bool(getattr(context, "cancelled", bool)())


class _Call(request):
    def __exit__(self, error_type: type[BaseException] | None, *details: object) -> None:
        context = self._arguments[1]
        code = getattr(context, "code", lambda: None)()
        name = getattr(code, "name", code)  # grpcio 1.68's asyncio server gives a number
        if name in ("CANCELLED", 1) or (not name and _has_lost_its_client(context)):
            self.abort()
        elif name and name != "OK":
            self.fail()
        if self._label in _NAMING_A_MODEL and name not in ("NOT_FOUND", 5):
            self._final_label = f"{self._label} {getattr(self._arguments[0], 'model_name', '')}".strip()
        super().__exit__(error_type)


def _request_id(message: Any, context: Any, *more: Any) -> Any:
    metadata = dict(tuple(context.invocation_metadata() or ()))
    return metadata.get("x-request-id") or trace_id(metadata.get("traceparent"))


def _mark(method: Any, handler: Any) -> Any:
    if not hasattr(handler, "_replace") or (len(_marked) >= _MOST_METHODS and method not in _marked):
        return handler
    known = _marked.get(method)
    if not known or known[0] is not handler:
        call = _Call(
            lambda *args: _request_id(*args), method.decode(errors="replace") if isinstance(method, bytes) else method
        )
        behaviours = {shape: call(getattr(handler, shape)) for shape in _SHAPES if getattr(handler, shape)}
        known = _marked[method] = handler, handler._replace(**behaviours)
    return known[1]


def install(module: Any) -> None:
    if module.__name__ == "grpc._server":

        @around(module, "_find_method_handler")
        def find(original: Any, event: Any, /, *args: Any, **kwargs: Any) -> Any:
            registered = next((one.name() for one in args if hasattr(one, "handler") and hasattr(one, "name")), None)
            return _mark(registered or event.call_details.method, original(event, *args, **kwargs))

        return

    class Marker(module.ServerInterceptor):  # type: ignore[misc]
        async def intercept_service(self, continuation: Any, details: Any) -> Any:
            return _mark(details.method, await continuation(details))

    if module.Server.__init__.__code__.co_varnames[3] != "interceptors":
        raise TypeError("Server takes other arguments")

    @around(module.Server, "__init__")
    def create(original: Any, /, *args: Any, **kwargs: Any) -> None:
        if len(args) > 3:
            args = (*args[:3], (Marker(), *(args[3] or ())), *args[4:])
        original(*args, **kwargs)
