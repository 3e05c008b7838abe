"""IDs and labels of HTTP requests."""

from __future__ import annotations

from . import native
from .request import ABORTED, ERROR, OK, outcome_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_MOST_REMEMBERED = 1024
_settled: dict[int, str] = {}
"""Labels, by the hash of a method and a path. The strings themselves are the server's, and would seem to leak."""
_MODEL_ROUTES = "/v1/models/{model_name}", "/v2/models/{model_name}"
in_flight: dict[int, Exchange] = {}
"""By handle. A server and its framework may both be adapted, and only the outer one marks."""


def trace_id(traceparent: str | None) -> str | None:
    return traceparent[3:35] if traceparent and len(traceparent) >= 55 else None


def guess_template(path: str) -> str:
    """For frameworks that do not tell: long segments, and those with digits (but for `v1`), are IDs."""
    return "/".join("{id}" if _is_id(segment) else segment for segment in path.split("/"))


def _is_id(segment: str) -> bool:
    version = segment[:1] == "v" and segment[1:].isdigit()
    return len(segment) > 24 or (not version and any(map(str.isdigit, segment)))


def with_braces(rule: str) -> str:
    """Flask's and Django's /users/<int:name> becomes /users/{name}."""
    fixed, *variable = rule.split("<")
    parts = (part.partition(">") for part in variable)
    return fixed + "".join(f"{{{name.rpartition(':')[2]}}}{after}" for name, _, after in parts)


def without_values(path: str, unnamed: Any, named: Any) -> str | None:
    """Where routes are regular expressions, the template is the path without what they captured."""
    template, rest = "", path
    for name, value in [*(("id", value) for value in unnamed), *named.items()]:
        if value and isinstance(value, str):
            at = _find_word(rest, value)
            if at < 0:  # it was escaped, or is part of a word
                return None
            template, rest = f"{template}{rest[:at]}{{{name}}}", rest[at + len(value) :]
    return template + rest if template and "%" not in rest else None  # a pattern may vary without capturing


def _find_word(text: str, word: str) -> int:
    at = text.find(word)
    while at >= 0 and (text[at - 1 : at].isalnum() or text[at + len(word) : at + len(word) + 1].isalnum()):
        at = text.find(word, at + 1)
    return at


def _label(method: str, path: str, template: str | None, status: int) -> str:
    key, is_unmatched = hash((method, path)), status in (404, 405)
    if template is None and not is_unmatched and key in _settled:
        return _settled[key]
    if template is None:
        template = "(unmatched)" if is_unmatched else guess_template(path)
    elif template.startswith(_MODEL_ROUTES) and not is_unmatched and path.count("/") == template.count("/"):
        template = template.replace("{model_name}", path.split("/")[3].partition(":")[0])
    label = f"{method} {template}"
    # Only fixed paths: others would fill this table at once.
    if template == path and len(_settled) < _MOST_REMEMBERED:
        _settled[key] = label
    return label


def id_in(headers: Any) -> str | None:
    """From a mapping that ignores letter case, or whose names are in capitals."""
    return headers.get("X-REQUEST-ID") or trace_id(headers.get("TRACEPARENT"))


class Exchange:
    """Marks one HTTP request, from now until `end` or the end of a `with` block. Set what is known before that."""

    status = 500
    template: str | None = None
    is_aborted = has_failed = False

    def __init__(self, method: str, path: str, id: str | bytes | None) -> None:
        self.method, self.path = method, path
        # Until it has been routed, it has the label that its path had before, or else its method.
        self._outer, self.handle = native.current.get(0), native.begin(id, _settled.get(hash((method, path)), method))
        native.current.set(self.handle)
        if self.handle:
            in_flight[self.handle] = self

    def end(self) -> None:
        if in_flight.pop(self.handle, None):
            if native.current.get(0) == self.handle:
                native.current.set(self._outer)
            outcome = ABORTED if self.is_aborted else ERROR if self.has_failed or self.status >= 400 else OK
            native.end(self.handle, _label(self.method, self.path, self.template, self.status), outcome)

    def __enter__(self) -> Exchange:
        return self

    def __exit__(self, error_type: type[BaseException] | None, *details: object) -> None:
        self.is_aborted |= outcome_of(error_type) == ABORTED
        self.end()


def current() -> Exchange | None:
    """The one that this thread, task or greenlet is serving."""
    return in_flight.get(native.current.get(0))


def offer_id(id: str | None) -> None:
    """One from the request's body, or that the server makes up and tells the client. A header's comes first."""
    if id and not native.has_id(handle := native.current.get(0)):
        native.set_id(handle, id)
