"""gunicorn's own workers. Its uvicorn workers are handled by uvicorn's adapter."""

from __future__ import annotations

import functools
from typing import Any

from .. import asgi, routes, wsgi
from ..patching import around, replace

_WORKERS = {"sync": "SyncWorker", "gthread": "ThreadWorker", "base_async": "AsyncWorker"}


def _handle(original: Any, worker: Any, /, *args: Any, **kwargs: Any) -> Any:
    for request in args:
        if hasattr(request, "headers"):
            break
    else:
        return original(worker, *args, **kwargs)
    with routes.Exchange(request.method, request.path, *routes.id_and_length(dict(request.headers))) as exchange:
        try:
            return original(worker, *args, **kwargs)
        except BaseException as error:
            # StopIteration closes the connection, after an error or not.
            cause = error.__context__ if isinstance(error, StopIteration) else error
            exchange.has_failed = cause is not None
            raise


def _start_response(original: Any, response: Any, /, *args: Any, **kwargs: Any) -> Any:
    write = original(response, *args, **kwargs)
    if exchange := routes.current():
        exchange.status = getattr(response, "status_code", None) or 500
        routes.offer_id_of(response)
    return write


def _writing(original: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Wraps a write to the client, and marks the request as aborted if it fails.
    The application's own connections raise the same errors, so they cannot be told apart further out."""
    try:
        return original(*args, **kwargs)
    except OSError:
        if exchange := routes.current():
            exchange.is_aborted = True
        raise


def _marked_app(protocol: Any) -> Any:
    def is_gone() -> bool:
        return getattr(protocol, "_closed", False)

    return functools.partial(asgi.serve_watching, vars(protocol)["app"], is_gone=is_gone)


def _run_pywsgi(original: Any, handler: Any, /) -> Any:
    with routes.Exchange(*wsgi.identity(handler.environ)) as exchange:
        result = original(handler)
        exchange.status = handler.code or 500
        return result


def install(module: Any) -> None:
    name = module.__name__.rpartition(".")[2]
    if name == "wsgi":
        around(module.Response, "start_response")(_start_response)
        for method in ("write", "close"):
            around(module.Response, method)(_writing)
    elif name == "protocol":  # on the class, so that an attach reaches open connections
        replace(module.ASGIProtocol, "app", property(_marked_app, lambda protocol, app: vars(protocol).update(app=app)))
    elif name == "ggevent":
        around(module.PyWSGIHandler, "run_application")(_run_pywsgi)
        around(module.PyWSGIHandler, "_sendall")(_writing)
    else:
        worker = getattr(module, _WORKERS[name])
        around(worker, "handle_request")(_handle)
        if hasattr(worker, "handle_http2_request"):
            around(worker, "handle_http2_request")(_handle)
