"""Thread pools. `submit` and `run_in_executor` do not copy the context, so the request is stored on the work item."""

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

    # `around` would add a frame that keeps the item. A failed call's traceback refers to that frame, which would make a
    # reference cycle through the item's future.
    @substitute(module._WorkItem, "run")
    def run(item: Any, /, *args: Any) -> Any:
        token = native.current.set(getattr(item, "_leakblame_request", 0))
        try:
            return original_run(item, *args)
        finally:
            native.current.reset(token)
            del item
