"""gunicorn's WSGI workers. Its uvicorn workers are adapted as uvicorn."""

from __future__ import annotations

import functools
from typing import Any

from .. import wsgi
from ..patching import around

_WSGI_WORKERS = {f"gunicorn.workers.{name}" for name in ("sync", "gthread", "base_async")}


def install(module: Any) -> None:
    @around(module.Worker, "load_wsgi")
    def load_wsgi(original: Any, worker: Any, /) -> None:
        original(worker)
        if any(base.__module__ in _WSGI_WORKERS for base in type(worker).__mro__):
            worker.wsgi = functools.partial(wsgi.serve, worker.wsgi)
