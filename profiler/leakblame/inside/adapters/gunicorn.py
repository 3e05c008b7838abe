"""gunicorn's WSGI workers. Its uvicorn workers are adapted as uvicorn."""

from __future__ import annotations

from typing import Any

from .. import routes, wsgi
from ..patching import around

_WORKERS = {"sync": "SyncWorker", "gthread": "ThreadWorker", "base_async": "AsyncWorker"}


def _handle(original: Any, worker: Any, /, *args: Any, **kwargs: Any) -> Any:
    request = next((one for one in args if hasattr(one, "headers")), None)
    if request is None:
        return original(worker, *args, **kwargs)
    with wsgi.Exchange(request.method, request.path, routes.id_in(dict(request.headers))) as exchange:
        try:
            return original(worker, *args, **kwargs)
        except BaseException as error:
            # StopIteration closes the connection, after an error or not. An OSError is the client's going away.
            cause = error.__context__ if isinstance(error, StopIteration) else error
            if cause and not isinstance(cause, OSError):
                exchange.status = 500
            raise


def _start_response(original: Any, response: Any, /, *args: Any, **kwargs: Any) -> Any:
    write = original(response, *args, **kwargs)
    if exchange := wsgi.current():
        exchange.status = getattr(response, "status_code", None) or 500
    return write


def _run_pywsgi(original: Any, handler: Any, /) -> Any:
    with wsgi.Exchange.of(handler.environ) as exchange:
        result = original(handler)
        exchange.status = handler.code or 500
        return result


def install(module: Any) -> None:
    name = module.__name__.rpartition(".")[2]
    if name == "wsgi":
        around(module.Response, "start_response")(_start_response)
    elif name == "ggevent":
        around(module.PyWSGIHandler, "run_application")(_run_pywsgi)
    else:
        worker = getattr(module, _WORKERS[name])
        around(worker, "handle_request")(_handle)
        if hasattr(worker, "handle_http2_request"):
            around(worker, "handle_http2_request")(_handle)
