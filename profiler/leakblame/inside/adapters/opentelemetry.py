"""OpenTelemetry's SDK. A request that came with no ID takes that of the trace in which its first span starts."""

from __future__ import annotations

from typing import Any

from .. import routes, signals
from ..patching import substitute


def install(module: Any) -> None:
    original = module.Tracer.start_span

    @substitute(module.Tracer, "start_span")
    def start_span(tracer: Any, /, *args: Any, **kwargs: Any) -> Any:
        span = original(tracer, *args, **kwargs)
        try:
            if trace_id := span.get_span_context().trace_id:
                routes.offer_id(f"{trace_id:032x}")
        except Exception as error:  # the application may make its own IDs, of any type
            signals.pass_on(error)
        return span
