"""Changes to a server's classes, which a detach takes back.

A library's method gives way to another of the same type, name and signature. What the user made (an application, a
handler, a model or its methods) is never replaced.
"""

from __future__ import annotations

import functools
import types

from . import native

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

_HAS_ARGS, _HAS_KWARGS, _IS_COROUTINE = 0x04, 0x08, 0x80
_MISSING = object()
_made: list[tuple[Any, str, Any, Any]] = []


def replace(owner: Any, name: str, value: Any) -> None:
    _made.append((owner, name, vars(owner).get(name, _MISSING), value))
    setattr(owner, name, value)


def undo() -> None:
    """One that someone else has wrapped since stays, and marks nothing."""
    native.end_interceptions()
    while _made:
        owner, name, before, value = _made.pop()
        if vars(owner).get(name) is value:
            delattr(owner, name) if before is _MISSING else setattr(owner, name, before)


def _warning_once(owner: Any, name: str, callback: Callable[..., Any]) -> Callable[..., Any]:
    warned = False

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


def bracket(owner: Any, name: str, before: Callable[..., Any], after: Callable[..., None]) -> None:
    """Runs a library's method between two callbacks, whose errors cannot reach the server.

    `before` gets the call's arguments. `after` gets what it returned, and the result unless the call raised.
    """
    original = getattr(owner, name)
    bracketed = native.bracket(_warning_once(owner, name, before), original, _warning_once(owner, name, after))
    if not isinstance(original, types.FunctionType):
        replace(owner, name, bracketed)  # pybind11's methods are of this type too
        return

    @functools.wraps(original)
    def function(*args: Any, **kwargs: Any) -> Any:
        return bracketed(*args, **kwargs)

    replace(owner, name, function)


def intercept(owner: Any, name: str, before: Callable[..., Any], after: Callable[..., None]) -> None:
    """As `bracket`, for a method of the user's that native code calls. It stays in place, and no frame is added."""
    function = getattr(owner, name)
    if not isinstance(function, types.FunctionType):
        raise TypeError(f"{name} is no plain function")
    native.intercept(_warning_once(owner, name, before), function, _warning_once(owner, name, after))


def _coroutine_like(original: Any, call: Callable[..., Any]) -> Any:
    """It has the same parameters, so a wrong call raises at once. uvicorn tells an app from a factory by that."""
    code = original.__code__
    names, count = code.co_varnames, code.co_argcount
    positional, named = list(names[:count]), names[count : count + code.co_kwonlyargcount]
    rest = iter(names[count + len(named) :])
    star = [f"*{next(rest)}"] if code.co_flags & _HAS_ARGS else []
    stars = [f"**{next(rest)}"] if code.co_flags & _HAS_KWARGS else []
    taken = ", ".join([*positional, *(star or ["*"] * bool(named)), *named, *stars])
    passed = ", ".join([*positional, *star, *(f"{name}={name}" for name in named), *stars])
    scope: dict[str, Any] = {"_leakblame_call": call}
    exec(compile(f"async def made({taken}): return await _leakblame_call({passed})", "<leakblame>/made", "exec"), scope)
    scope["made"].__defaults__, scope["made"].__kwdefaults__ = original.__defaults__, original.__kwdefaults__
    return scope["made"]


def _check_fit(original: Any, wrapper: Any) -> None:
    """A wrapper that names every parameter is for one version's method only."""
    theirs, ours = getattr(original, "__code__", None), wrapper.__code__
    if theirs and not (theirs.co_flags | ours.co_flags) & _HAS_ARGS:
        count = theirs.co_argcount + theirs.co_kwonlyargcount
        if count != ours.co_argcount - 1 or theirs.co_kwonlyargcount:
            raise TypeError(f"{original.__qualname__} takes {count} arguments")


def around(owner: Any, name: str) -> Callable[[Callable[..., Any]], None]:
    """Decorates `wrapper(original, *args, **kwargs)`. Raises if there is no such method, or if it does not fit."""
    original = getattr(owner, name)

    def decorate(wrapper: Callable[..., Any]) -> None:
        def plain(*args: Any, **kwargs: Any) -> Any:
            return wrapper(original, *args, **kwargs)

        _check_fit(original, wrapper)
        # Servers inspect methods to decide how to call them.
        is_coroutine = getattr(getattr(original, "__code__", None), "co_flags", 0) & _IS_COROUTINE
        made = _coroutine_like(original, functools.partial(wrapper, original)) if is_coroutine else plain
        replace(owner, name, functools.wraps(original)(made))

    return decorate
