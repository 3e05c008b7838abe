"""Thread pools: `submit` and `run_in_executor` carry no context, so the pool's own record of the work carries it."""

from __future__ import annotations

import functools

from .. import native
from ..patching import replace

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def install(module: Any) -> None:
    original_init, original_run = module._WorkItem.__init__, module._WorkItem.run

    @functools.wraps(original_init)
    def init(item: Any, /, *args: Any, **kwargs: Any) -> None:
        original_init(item, *args, **kwargs)
        item._leakblame_request = native.current.get(0)

    @functools.wraps(original_run)
    def run(item: Any, /, *args: Any) -> Any:
        token = native.current.set(getattr(item, "_leakblame_request", 0))
        try:
            return original_run(item, *args)
        finally:
            native.current.reset(token)
            del item  # a failed call's traceback leads here, and would make a cycle through its future

    replace(module._WorkItem, "__init__", init)
    replace(module._WorkItem, "run", run)
