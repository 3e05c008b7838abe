"""granian's ASGI and WSGI workers.
Each wraps its app once at start-up, so after an attach the framework's adapter marks requests instead."""

from __future__ import annotations

import functools
from typing import Any

from .. import asgi, routes, wsgi
from ..patching import around, bracket


def _wrap_asgi(original: Any, callback: Any, /, *args: Any, **kwargs: Any) -> Any:
    return original(functools.partial(asgi.serve_watching, callback), *args, **kwargs)


def _wrap_wsgi(original: Any, /, *args: Any, **kwargs: Any) -> Any:
    run = original(*args, **kwargs)

    def marked(protocol: Any, scope: Any) -> Any:
        with routes.Exchange(*wsgi.identity(scope)) as exchange:
            status = run(protocol, scope)
            exchange.status = status or 200
            return status

    return marked


def _closing(body: Any) -> None:
    if (exchange := routes.current()) and wsgi.is_half_read(body.inner):
        exchange.is_aborted = True


def install(module: Any) -> None:
    if module.__name__ == "granian.asgi":
        around(module, "_callback_wrapper")(_wrap_asgi)
    else:
        around(module, "_callback_wrapper")(_wrap_wsgi)
        bracket(module.ResponseIterWrap, "close", _closing, lambda *ignored: None)
