"""Thread pools: `submit` and `run_in_executor` carry no context, so the request is carried here."""

from __future__ import annotations

import functools

from .. import native
from ..patching import around

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def _run_as(handle: int, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    token = native.current.set(handle)
    try:
        return function(*args, **kwargs)
    finally:
        native.current.reset(token)


def install(module: Any) -> None:
    @around(module.ThreadPoolExecutor, "submit")
    def submit(original: Any, pool: Any, /, *args: Any, **kwargs: Any) -> Any:
        handle = native.current.get(0)
        # A pool of interpreters is a thread pool too, but pickles its work.
        if handle and args and "Interpreter" not in type(pool).__name__:
            args = (functools.partial(_run_as, handle, args[0]), *args[1:])
        return original(pool, *args, **kwargs)
