"""Replaces a method with one that is handed the original."""

from __future__ import annotations

import functools

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

_IS_COROUTINE = 0x80


def around(owner: Any, name: str) -> Callable[[Callable[..., Any]], None]:
    """Decorates `wrapper(original, *args, **kwargs)`. Raises AttributeError if there is no such method."""
    original = getattr(owner, name)

    def replace(wrapper: Callable[..., Any]) -> None:
        def plain(*args: Any, **kwargs: Any) -> Any:
            return wrapper(original, *args, **kwargs)

        async def coroutine(*args: Any, **kwargs: Any) -> Any:
            return await wrapper(original, *args, **kwargs)

        # Servers inspect methods to decide how to call them.
        is_coroutine = getattr(getattr(original, "__code__", None), "co_flags", 0) & _IS_COROUTINE
        setattr(owner, name, functools.wraps(original)(coroutine if is_coroutine else plain))

    return replace
