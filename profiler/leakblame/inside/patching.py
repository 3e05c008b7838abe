"""Patches a server's classes in a way that a detach can undo.

A library's method is replaced only by one of the same kind, name and signature. What the user made (an application, a
handler, a model or its methods) is never replaced.
"""

from __future__ import annotations

import _thread
import functools
import types

from . import fitting, native, signals
from .fitting import Misfit

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    Change = Callable[[], Callable[[], object]]
    """A function that makes a change, and returns the function that undoes it."""

_MISSING = object()
_NAMES = "co_name", "co_qualname"
_undoing: list[tuple[str, Callable[[], object]]] = []
"""For each change that is in place: its adapter, and the function that undoes it."""
_stepped_aside: set[str] = set()
_installing = _thread._local()


def change(make: Change) -> None:
    """Makes a change now or, while an adapter is being installed, once all of its changes fit."""
    if (waiting := getattr(_installing, "changes", None)) is not None:
        waiting.append(make)
    else:
        _undoing.append(("", make()))


def _reason(error: Exception) -> str:
    """Describes an error for a warning. Only a Misfit's message is used, as any other may quote a request's data."""
    if isinstance(error, Misfit):
        return str(error)
    missing = getattr(error, "name", None) if isinstance(error, (AttributeError, ImportError)) else None
    return f"there is no {missing}" if missing else type(error).__name__


def install(adapter: str, module: Any) -> None:
    """Lets an adapter patch one of its modules.

    Its changes are made only once all of them have been found to fit. If one does not fit, the adapter's changes to its
    other modules are undone too.
    """
    if adapter in _stepped_aside:
        return
    changes: list[Change] = []
    outer, _installing.changes = getattr(_installing, "changes", None), changes
    try:
        __import__(f"_leakblame.adapters.{adapter}", fromlist=["install"]).install(module)
        for make in changes if adapter not in _stepped_aside else ():
            _undoing.append((adapter, make()))
    except Exception as error:
        _stepped_aside.add(adapter)
        for made in [one for one in reversed(_undoing) if one[0] == adapter]:
            _undoing.remove(made)
            made[1]()
        native.warn(
            f"The adapter for {module.__name__} does not know this version, and stepped aside ({_reason(error)})."
        )
    finally:
        _installing.changes = outer


def undo() -> None:
    _stepped_aside.clear()
    while _undoing:
        _undoing.pop()[1]()


def replace(owner: Any, name: str, value: Any) -> None:
    """Sets an attribute until a detach, without checking its kind or signature."""

    def make() -> Callable[[], object]:
        before = vars(owner).get(name, _MISSING)
        setattr(owner, name, value)

        def take_back() -> None:
            if vars(owner).get(name) is value:  # if someone has wrapped it since, it stays, and marks nothing
                delattr(owner, name) if before is _MISSING else setattr(owner, name, before)

        return take_back

    change(make)


def is_patched(owner: Any, name: str) -> bool:
    return getattr(getattr(getattr(owner, name), "__code__", None), "co_filename", "").startswith("<leakblame>")


def _target(owner: Any, name: str) -> Any:
    stored = next((vars(one)[name] for one in getattr(owner, "__mro__", [owner]) if name in vars(one)), None)
    if not callable(stored) or isinstance(stored, (staticmethod, type)):
        raise Misfit(f"{owner.__name__} has no method {name}")
    return getattr(owner, name)


def _named_as(original: Any, function: Any) -> Any:
    """Gives `function` the original's name. Its code is renamed too, as tasks and frames show the code's name."""
    names = {one: getattr(original.__code__, one) for one in _NAMES if hasattr(original.__code__, one)}
    function.__code__ = function.__code__.replace(**names)
    return functools.wraps(original)(function)


def _like(original: Any, call: Callable[..., Any], fewest: int, takes_names: bool) -> Any:
    """Builds a function with the original's signature, which passes its arguments on to `call`.

    Servers inspect what they are given. uvicorn tells an app from a factory by whether a wrong call raises at once, and
    servers also ask whether a function is a coroutine function. `call` needs at least `fewest` positional arguments,
    and accepts keyword arguments only if `takes_names` is set.
    """
    taken, is_async = fitting.Parameters(original.__code__), fitting.is_coroutine_function(original)
    callee = "_leakblame_call"
    if taken.star and hasattr(original, "__wrapped__"):  # a decorator, which may be given any argument by name
        count = f"{len(taken.positional)} + len({taken.star[0][1:]})"
        is_named = "".join(f" or {stars[2:]}" for stars in taken.stars if not takes_names)
        callee = f"(_leakblame_original if {count} < {fewest}{is_named} else _leakblame_call)"
    text = f"def made({taken.as_declared()}): return {'await ' * is_async}{callee}({taken.as_passed()})"
    scope: dict[str, Any] = {"_leakblame_call": call, "_leakblame_original": original}
    exec(compile("async " * is_async + text, "<leakblame>/made", "exec"), scope)
    made = scope["made"]
    made.__defaults__, made.__kwdefaults__ = original.__defaults__, original.__kwdefaults__
    return _named_as(original, made)


def _of_its_kind(full_name: str, original: Any, candidates: tuple[Any, ...]) -> Any:
    kind = fitting.kind(original) if hasattr(original, "__code__") else "native function"
    for candidate in candidates:
        if fitting.kind(candidate) == kind:
            return candidate
    raise Misfit(f"{full_name} is of another kind: {kind}")


def substitute(owner: Any, name: str) -> Callable[[Callable[..., Any]], None]:
    """Like `around`, for a replacement that calls the original itself, so that no extra frame is added."""
    original, full_name = _target(owner, name), f"{owner.__name__}.{name}"

    def decorate(function: Callable[..., Any]) -> None:
        fitting.check(full_name, original, _of_its_kind(full_name, original, (function,)), skipped=0, by_name=True)
        replace(owner, name, _named_as(original, function))

    return decorate


def around(owner: Any, name: str) -> Callable[..., None]:
    """Returns a decorator that replaces a method with `wrapper(original, *args, **kwargs)`.

    If it is given several wrappers, the one of the method's kind is used. Raises Misfit if there is no such method, or
    if no wrapper fits. For a generator function, use `substitute`.
    """
    original, full_name = _target(owner, name), f"{owner.__name__}.{name}"

    def decorate(*wrappers: Callable[..., Any]) -> None:
        wrapper = _of_its_kind(full_name, original, wrappers)
        fitting.check(full_name, original, wrapper, skipped=1, by_name=True)
        taken = fitting.parameters(wrapper)
        call = functools.partial(wrapper, original)
        replace(owner, name, _like(original, call, len(taken.positional) - 1, takes_names=bool(taken.stars)))

    return decorate


def _warning_once(owner: Any, name: str, callback: Callable[..., Any]) -> Callable[..., Any]:
    warned = False

    def call(*args: Any, **kwargs: Any) -> Any:
        nonlocal warned
        try:
            return callback(*args, **kwargs)
        except Exception as error:
            if not warned and not signals.came_from_a_handler(error.__traceback__):
                warned = True
                native.warn(f"The adapter for {owner.__name__}.{name} failed, and stepped aside ({_reason(error)}).")
            raise

    return call


def bracket(owner: Any, name: str, before: Callable[..., Any], after: Callable[..., None]) -> None:
    """Runs a library's plain method between two callbacks, whose own errors cannot reach the server.

    `before` gets the call's arguments. `after` gets what `before` returned, and the call's result unless the call
    raised.
    """
    original, full_name = _target(owner, name), f"{owner.__name__}.{name}"
    if (kind := fitting.kind(original)) != fitting.PLAIN:
        raise Misfit(f"{full_name} is of another kind: {kind}")
    fitting.check(full_name, original, before, skipped=hasattr(before, "__self__"), by_name=False)
    bracketed = native.bracket(_warning_once(owner, name, before), original, _warning_once(owner, name, after))
    is_native = not hasattr(original, "__code__")  # pybind11's methods are of the same type as a bracket
    replace(owner, name, bracketed if is_native else _like(original, bracketed, 0, takes_names=True))


def intercept(owner: Any, name: str, before: Callable[..., Any], after: Callable[..., None]) -> None:
    """Like `bracket`, for a user's method that native code calls. The method stays in place, and no frame is added."""
    function = getattr(owner, name)
    if not isinstance(function, types.FunctionType):
        raise Misfit(f"{name} is no function")

    def make() -> Callable[[], object]:
        native.intercept(_warning_once(owner, name, before), function, _warning_once(owner, name, after))
        return native.end_interceptions

    change(make)
