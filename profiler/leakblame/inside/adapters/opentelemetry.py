"""OpenTelemetry's SDK. A request that came with no ID takes that of the trace in which its first span starts."""

from __future__ import annotations

from typing import Any

from .. import routes
from ..patching import bracket


def _started(ignored: None, span: Any = None) -> None:
    if span is not None and (trace_id := span.get_span_context().trace_id):
        routes.offer_id(f"{trace_id:032x}")


def install(module: Any) -> None:
    bracket(module.Tracer, "start_span", lambda *args, **kwargs: None, _started)
