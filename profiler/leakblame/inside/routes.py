"""IDs and labels of HTTP requests."""

from __future__ import annotations

from . import native

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_MOST_REMEMBERED = 1024
_settled: dict[tuple[str, str], str] = {}


def trace_id(traceparent: str | None) -> str | None:
    return traceparent[3:35] if traceparent and len(traceparent) >= 55 else None


def guess_template(path: str) -> str:
    """For frameworks that do not tell: long segments, and those with digits (but for `v1`), are IDs."""
    return "/".join("{id}" if _is_id(segment) else segment for segment in path.split("/"))


def _is_id(segment: str) -> bool:
    version = segment[:1] == "v" and segment[1:].isdigit()
    return len(segment) > 24 or (not version and any(map(str.isdigit, segment)))


def expected_label(method: str, path: str) -> str:
    """The label that a request has while in flight, before it has been routed."""
    return _settled.get((method, path), method)


def settle_label(method: str, path: str, template: str | None, status: int) -> str:
    if template is None and status not in (404, 405) and (method, path) in _settled:
        return _settled[method, path]
    if template is None:
        template = "(unmatched)" if status in (404, 405) else guess_template(path)
    label = f"{method} {template}"
    # Only fixed paths: others would make this table grow with the traffic, like a leak.
    if template == path and len(_settled) < _MOST_REMEMBERED:
        _settled[method, path] = label
    return label


def id_in(headers: Any) -> str | None:
    """From a mapping that ignores letter case, or whose names are in capitals."""
    return headers.get("X-REQUEST-ID") or trace_id(headers.get("TRACEPARENT"))


class Exchange:
    """Marks one HTTP request, from now until `end` or the end of a `with` block. Set `status` and `template` first."""

    def __init__(self, method: str, path: str, id: str | None) -> None:
        self._method, self._path = method, path
        self.status = 500
        self.template: str | None = None
        self._outer, self.handle = native.current.get(0), native.begin(id, expected_label(method, path))
        native.current.set(self.handle)

    def end(self) -> None:
        native.current.set(self._outer)
        native.end(self.handle, settle_label(self._method, self._path, self.template, self.status), self.status >= 400)

    def __enter__(self) -> Exchange:
        return self

    def __exit__(self, *error: object) -> None:
        self.end()
