"""OpenTelemetry's spans as a log's records: those of OTLP's JSON, and those that the SDK's console exporter prints."""

import json
from collections.abc import Iterator
from typing import Any

_SERVING = {"2", "5", "SERVER", "CONSUMER"}
"""The kinds of span that stand for a request, by OTLP's number or by name."""
_FAILED = {"2", "ERROR"}


def in_a_batch(text: str) -> Iterator[str]:
    """Each span of one OTLP export, as JSON. Whatever is not shaped like one is passed over."""
    try:
        spans = [
            span
            for resource in json.loads(text, parse_float=str)["resourceSpans"]
            for scope in resource.get("scopeSpans", ())
            for span in scope.get("spans", ())
        ]
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        return iter([text])
    return map(json.dumps, spans)


def _unwrapped(value: Any) -> Any:
    """OTLP wraps each value in an object that names its type."""
    inner = next(iter(value.values()), None) if isinstance(value, dict) else value
    return _unwrapped(inner["values"][0]) if isinstance(inner, dict) and inner.get("values") else inner


def _last_word(value: Any) -> str:
    return str(value).replace(".", "_").rpartition("_")[2].upper()


def as_a_record(span: dict[str, Any]) -> tuple[dict[str, Any], bool] | None:
    """The span's fields under the names that logs use, and whether it is a request's own span. None if it is no span.
    A span inside a request has only its attributes and its trace's ID."""
    try:
        if "startTimeUnixNano" in span:
            attributes = {one["key"]: _unwrapped(one.get("value")) for one in span.get("attributes", ())}
            id, parent, status = span["traceId"], span.get("parentSpanId"), span.get("status", {}).get("code")
            start, end = span["startTimeUnixNano"], span["endTimeUnixNano"]
        else:
            id, parent, status = span["context"]["trace_id"], span["parent_id"], span["status"]["status_code"]
            attributes, start, end = dict(span["attributes"] or {}), span["start_time"], span["end_time"]
        record = attributes | {"trace_id": id.lower().removeprefix("0x")}
    except (LookupError, TypeError, AttributeError, ValueError):
        return None
    if parent and _last_word(span.get("kind")) not in _SERVING:
        return record, False

    def take(*names: str) -> Any:
        return next(filter(None, [record.pop(name, None) for name in names]), None)

    method, route = take("http.request.method", "http.method"), take("http.route")
    path = next(filter(None, map(record.get, ("url.path", "http.target", "http.url"))), None)
    outcome = take("http.response.status_code", "http.status_code") or ("error" * (_last_word(status) in _FAILED))
    named = {"route": route} if route else {"path": path} if method and path else {"label": span.get("name")}
    return record | named | {"start": start, "end": end, "method": method, "status": outcome or "ok"}, True
