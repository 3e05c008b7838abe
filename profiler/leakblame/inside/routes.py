"""IDs and labels of HTTP requests."""

from __future__ import annotations

from . import native, signals
from .request import ABORTED, outcome_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_MODEL_ROUTES = "/v1/models/{model_name}", "/v2/models/{model_name}"
UNTOLD = ""
"""The template of a request that a router has matched, when the router cannot give its template."""
_has_router = False
in_flight: dict[int, Exchange] = native.exchanges
"""The exchanges in flight, by handle. If both a server and its framework are adapted, only the outer one marks."""


def trace_id(traceparent: str | None) -> str | None:
    return traceparent[3:35] if traceparent and len(traceparent) >= 55 else None


def note_router() -> None:
    """Notes that the application has a router.
    From now on, a request without a route was answered before routing, so its path may be anything and is not used."""
    global _has_router
    _has_router = True


def model_name(name: str, has_succeeded: bool) -> str | None:
    """Returns the model's name if it may be part of a label, or else None.
    A client can send any name, so one is used only after a request to it has succeeded."""
    route = f"POST /v2/models/{name}"
    return name if name and native.guess_route("POST", route[5:], has_succeeded) == route else None


def with_braces(rule: str) -> str:
    """Flask's and Django's /users/<int:name> becomes /users/{name}."""
    fixed, *variable = rule.split("<")
    parts = (part.partition(">") for part in variable)
    return fixed + "".join(f"{{{name.rpartition(':')[2]}}}{after}" for name, _, after in parts)


def without_values(path: str, unnamed: Any, named: Any) -> str | None:
    """For routes that are regular expressions: replaces the captured values in the path with placeholders.
    Returns None if a value cannot be found in the path."""
    template, rest = "", path
    for name, value in [*(("id", value) for value in unnamed), *named.items()]:
        if value or value == 0:
            value = str(value)
            at = _find_word(rest, value)
            if at < 0:  # it was escaped, or is part of a word
                return None
            template, rest = f"{template}{rest[:at]}{{{name}}}", rest[at + len(value) :]
    return template + rest if "%" not in rest else None


def _find_word(text: str, word: str) -> int:
    at = text.find(word)
    while at >= 0 and (text[at - 1 : at].isalnum() or text[at + len(word) : at + len(word) + 1].isalnum()):
        at = text.find(word, at + 1)
    return at


def id_and_length(headers: Any) -> tuple[str | None, str | None]:
    """Returns the request's ID and Content-Length. The headers must ignore letter case or have upper-case names."""
    return headers.get("X-REQUEST-ID") or trace_id(headers.get("TRACEPARENT")), headers.get("CONTENT-LENGTH")


class Exchange(native.Exchange):
    """Marks one HTTP request, from its creation until `end` or the end of a `with` block.
    Set its status and template before it ends."""

    __slots__ = ()

    def label(self, status: int) -> str:
        template, path, has_succeeded = self.template, self.path, 0 < status < 300 or status == 304
        if not template:
            if status in (404, 405) or (template is None and _has_router):
                return f"{self.method} (unmatched)"
            return native.guess_route(self.method, path, has_succeeded)
        if template.startswith(_MODEL_ROUTES) and path.count("/") == template.count("/"):
            name = model_name(path.split("/")[3].partition(":")[0], has_succeeded)
            template = template.replace("{model_name}", name or "{model_name}")
        return f"{self.method} {template}"

    def __enter__(self) -> Exchange:
        return self

    def __exit__(self, error_type: type[BaseException] | None, *details: object) -> None:
        if error_type and outcome_of(error_type) == ABORTED:
            self.is_aborted = True
        self.end()


def note_match(exchange: Exchange, path: str, unnamed: Any, named: Any) -> None:
    """Notes the match of a route that is a regular expression.
    Parts of the path may vary without being captured, so the label is still guessed from what remains."""
    exchange.template = UNTOLD
    exchange.path = without_values(path, unnamed, named) or "/{id}" * path.count("/")


def current() -> Exchange | None:
    """The exchange that this thread, task or greenlet is serving."""
    return in_flight.get(native.current.get(0))


def offer_id_of(response: Any, attribute: str = "headers") -> None:
    """Offers the ID in a response's headers, where middleware may put one. The application may have replaced them."""
    try:
        headers = getattr(response, attribute)
        if isinstance(headers, list):
            offer_id(next((value for name, value in headers if name.lower() == "x-request-id"), None))
        else:
            offer_id(headers.get("X-Request-ID"))
    except Exception as error:
        signals.pass_on(error)


def offer_id(id: str | None) -> None:
    """Gives the current request this ID, unless it already has one.
    The ID comes from the request's body, or is one that the server made up for its traces or its response."""
    if id:
        native.offer_id(native.current.get(0), id)
