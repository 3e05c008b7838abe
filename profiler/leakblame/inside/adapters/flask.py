"""Flask's routes; and its requests, under a server that has no adapter."""

from __future__ import annotations

import sys
import types
from typing import Any

from .. import wsgi
from ..patching import around

_streaming: dict[int, _Exchange] = {}
"""By the address of the response."""


class _Exchange(wsgi.Exchange):
    """A streamed body is read after the application has returned, on the same thread. The request lasts until then."""

    has_returned = is_answered = False
    response = 0

    def end(self) -> None:
        _streaming.pop(self.response, None)
        super().end()

    def end_unless_streaming(self) -> None:
        if self.has_returned and self.is_answered and self.response not in _streaming:
            self.end()


def _template(rule: str) -> str:
    """/users/<int:name> becomes /users/{name}."""
    fixed, *variable = rule.split("<")
    parts = (part.partition(">") for part in variable)
    return fixed + "".join(f"{{{name.rpartition(':')[2]}}}{after}" for name, _, after in parts)


def _call(original: Any, app: Any, /, environ: Any, start_response: Any) -> Any:
    outer = wsgi.current()
    if isinstance(outer, _Exchange) and outer.has_returned:
        outer.end()  # its response was never closed
    elif outer:
        return original(app, environ, start_response)
    exchange = _Exchange.of(environ)
    try:
        body = original(app, environ, start_response)
    except BaseException:
        exchange.status = 500
        exchange.end()
        raise
    exchange.has_returned = True
    # With no response yet, the user's middleware has answered by itself, unless it is a generator that has yet to run.
    if not exchange.is_answered and not isinstance(body, types.GeneratorType):
        exchange.status, exchange.is_answered = 200, True
    exchange.end_unless_streaming()
    return body


def install(module: Any) -> None:
    around(module.Flask, "__call__")(_call)

    @around(module.Flask, "finalize_request")
    def finalize(original: Any, /, *args: Any, **kwargs: Any) -> Any:
        response, exchange = original(*args, **kwargs), wsgi.current()
        if exchange and (rule := getattr(sys.modules["flask"].request, "url_rule", None)):
            exchange.template = _template(rule.rule)
        if isinstance(exchange, _Exchange):
            exchange.status, exchange.is_answered = response.status_code, True
            if response.is_streamed and not response.direct_passthrough:
                _streaming.pop(exchange.response, None)
                exchange.response = id(response)
                _streaming[id(response)] = exchange
            exchange.end_unless_streaming()
        return response

    @around(sys.modules["werkzeug.wrappers"].Response, "close")
    def close(original: Any, response: Any, /) -> Any:
        try:
            return original(response)
        finally:
            if exchange := _streaming.pop(id(response), None):
                error = sys.exc_info()[1]  # the server closes the body in a `finally`
                if error and not isinstance(error, (OSError, GeneratorExit)):
                    exchange.status = 500
                exchange.end_unless_streaming()
