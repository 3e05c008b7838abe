"""Changes to a server's classes, which a detach takes back."""

from __future__ import annotations

import functools

from . import native

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

_IS_COROUTINE = 0x80
_MISSING = object()
_made: list[tuple[Any, str, Any, Any]] = []


def replace(owner: Any, name: str, value: Any) -> None:
    _made.append((owner, name, vars(owner).get(name, _MISSING), value))
    setattr(owner, name, value)


def undo() -> None:
    """One that someone else has wrapped since stays, and marks nothing."""
    while _made:
        owner, name, before, value = _made.pop()
        if vars(owner).get(name) is value:
            delattr(owner, name) if before is _MISSING else setattr(owner, name, before)


def bracket(owner: Any, name: str, before: Callable[..., Any], after: Callable[..., None]) -> None:
    """Adds no frame to the stack, and an error in `before` or `after` cannot reach the server."""
    warned = False

    def guarded(callback: Callable[..., Any]) -> Callable[..., Any]:
        def call(*args: Any, **kwargs: Any) -> Any:
            nonlocal warned
            try:
                return callback(*args, **kwargs)
            except Exception as error:
                if not warned:
                    warned = True
                    native.warn(f"The adapter for {owner.__name__}.{name} failed, and stepped aside ({error!r}).")
                raise

        return call

    replace(owner, name, native.bracket(guarded(before), getattr(owner, name), guarded(after)))


def around(owner: Any, name: str) -> Callable[[Callable[..., Any]], None]:
    """Decorates `wrapper(original, *args, **kwargs)`. Raises AttributeError if there is no such method."""
    original = getattr(owner, name)

    def decorate(wrapper: Callable[..., Any]) -> None:
        def plain(*args: Any, **kwargs: Any) -> Any:
            return wrapper(original, *args, **kwargs)

        async def coroutine(*args: Any, **kwargs: Any) -> Any:
            return await wrapper(original, *args, **kwargs)

        # Servers inspect methods to decide how to call them.
        is_coroutine = getattr(getattr(original, "__code__", None), "co_flags", 0) & _IS_COROUTINE
        replace(owner, name, functools.wraps(original)(coroutine if is_coroutine else plain))

    return decorate
