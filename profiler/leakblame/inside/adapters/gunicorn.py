"""gunicorn's WSGI workers. Its uvicorn workers are adapted as uvicorn."""

from __future__ import annotations

import functools
from typing import Any

from .. import wsgi
from ..patching import replace

_WSGI_WORKERS = {f"gunicorn.workers.{name}" for name in ("sync", "gthread", "base_async")}


def _get(worker: Any) -> Any:
    if "wsgi" not in vars(worker):
        raise AttributeError("wsgi")
    speaks_wsgi = any(base.__module__ in _WSGI_WORKERS for base in type(worker).__mro__)
    return functools.partial(wsgi.serve, vars(worker)["wsgi"]) if speaks_wsgi else vars(worker)["wsgi"]


def install(module: Any) -> None:
    """A property comes before the instance's own attribute, so it reaches a worker that is running already."""
    module.Worker.load_wsgi  # noqa: B018 (raises on a version that keeps its application elsewhere)
    replace(module.Worker, "wsgi", property(_get, lambda worker, app: vars(worker).update(wsgi=app)))
