"""IDs and labels of HTTP requests."""

from __future__ import annotations

from . import native
from .request import ABORTED, outcome_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_MODEL_ROUTES = "/v1/models/{model_name}", "/v2/models/{model_name}"
in_flight: dict[int, Exchange] = native.exchanges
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


def id_in(headers: Any) -> str | None:
    """From a mapping that ignores letter case, or whose names are in capitals."""
    return headers.get("X-REQUEST-ID") or trace_id(headers.get("TRACEPARENT"))


class Exchange(native.Exchange):
    """Marks one HTTP request, from now until `end` or the end of a `with` block. Set what is known before that."""

    __slots__ = ()

    def label(self, status: int) -> str:
        template, path, is_unmatched = self.template, self.path, status in (404, 405)
        if template is None:
            template = "(unmatched)" if is_unmatched else guess_template(path)
        elif template.startswith(_MODEL_ROUTES) and not is_unmatched and path.count("/") == template.count("/"):
            template = template.replace("{model_name}", path.split("/")[3].partition(":")[0])
        return f"{self.method} {template}"

    def __enter__(self) -> Exchange:
        return self

    def __exit__(self, error_type: type[BaseException] | None, *details: object) -> None:
        if error_type and outcome_of(error_type) == ABORTED:
            self.is_aborted = True
        self.end()


def current() -> Exchange | None:
    """The one that this thread, task or greenlet is serving."""
    return in_flight.get(native.current.get(0))


def offer_id(id: str | None) -> None:
    """One from the request's body, or that the server makes up and tells the client. A header's comes first."""
    if id and not native.has_id(handle := native.current.get(0)):
        native.set_id(handle, id)
