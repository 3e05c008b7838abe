"""Flask. It gives requests their routes, and also marks them if the server has no adapter."""

from __future__ import annotations

import sys
from typing import Any

from .. import routes, wsgi
from ..patching import around


def install(module: Any) -> None:
    around(module.Flask, "__call__")(wsgi.call)

    @around(module.Flask, "finalize_request")
    def finalize(original: Any, /, *args: Any, **kwargs: Any) -> Any:
        response, exchange = original(*args, **kwargs), routes.current()
        if exchange and (rule := getattr(sys.modules["flask"].request, "url_rule", None)):
            exchange.template = routes.with_braces(rule.rule)
        wsgi.note_response(response, response.status_code, response.is_streamed and not response.direct_passthrough)
        return response

    @around(sys.modules["werkzeug.wrappers"].Response, "close")
    def close(original: Any, response: Any, /) -> Any:
        return wsgi.close(original, response, getattr(response, "response", None))
