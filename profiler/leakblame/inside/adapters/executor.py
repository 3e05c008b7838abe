"""Thread pools: `submit` and `run_in_executor` carry no context, so the pool's own record of the work carries it."""

from __future__ import annotations

from .. import native
from ..patching import around, substitute

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def install(module: Any) -> None:
    @around(module._WorkItem, "__init__")
    def init(original: Any, item: Any, /, *args: Any, **kwargs: Any) -> None:
        original(item, *args, **kwargs)
        item._leakblame_request = native.current.get(0)

    original_run = module._WorkItem.run

    # Not `around`, whose own frame would keep the item. A failed call's traceback leads through these frames, and
    # would make a cycle through its future.
    @substitute(module._WorkItem, "run")
    def run(item: Any, /, *args: Any) -> Any:
        token = native.current.set(getattr(item, "_leakblame_request", 0))
        try:
            return original_run(item, *args)
        finally:
            native.current.reset(token)
            del item
