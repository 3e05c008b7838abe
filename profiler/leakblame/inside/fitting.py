"""Checks whether a wrapper can stand in for a library's function, by comparing their code objects.

`inspect` is not used: importing it would cost every Python process several milliseconds.
"""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_HAS_ARGS, _HAS_KWARGS = 0x04, 0x08
PLAIN, COROUTINE = "plain function", "coroutine function"
_KINDS = {0x20: "generator function", 0x80: COROUTINE, 0x200: "async generator function"}
_MOST_DECORATORS = 20


class Misfit(TypeError):
    """A wrapper does not fit this version of a library.
    The message is safe to record, as it has only our own words and names from the library's code."""


def _layers(function: Any) -> list[Any]:
    """The code objects of the function's decorators, from the outside in, and then the function's own."""
    layers = []
    for _ in range(_MOST_DECORATORS):
        if hasattr(function, "__code__"):
            layers.append(function.__code__)
        function = getattr(function, "__wrapped__", None)
    return layers


def _kind_of(code: Any) -> str:
    return next((kind for flag, kind in _KINDS.items() if code.co_flags & flag), PLAIN)


def is_coroutine_function(function: Any) -> bool:
    """Whether a server that inspects the function would take it for a coroutine function."""
    return hasattr(function, "__code__") and _kind_of(function.__code__) == COROUTINE


def kind(function: Any) -> str:
    """The kind of function this is, judged by what a call returns.
    A plain decorator passes a coroutine through, but it may turn a generator into a context manager."""
    outer, *inner = [*map(_kind_of, _layers(function))] or [PLAIN]
    within = next((one for one in inner if one != PLAIN), PLAIN)
    if outer != PLAIN or within == PLAIN:
        return outer
    return within if within == COROUTINE else f"decorated {within}"


class Parameters:
    def __init__(self, code: Any) -> None:
        names, count = code.co_varnames, code.co_argcount
        self.positional, self.named = list(names[:count]), list(names[count : count + code.co_kwonlyargcount])
        self.only_positional = code.co_posonlyargcount
        rest = iter(names[count + len(self.named) :])
        self.star = [f"*{next(rest)}"] if code.co_flags & _HAS_ARGS else []
        self.stars = [f"**{next(rest)}"] if code.co_flags & _HAS_KWARGS else []

    def as_declared(self) -> str:
        positional = self.positional.copy()
        if self.only_positional:
            positional.insert(self.only_positional, "/")
        return ", ".join([*positional, *(self.star or ["*"] * bool(self.named)), *self.named, *self.stars])

    def as_passed(self) -> str:
        """The arguments of a call that passes these parameters on, by position wherever that is possible."""
        return ", ".join([*self.positional, *self.star, *(f"{name}={name}" for name in self.named), *self.stars])


def parameters(function: Any) -> Parameters:
    """The parameters of the function underneath its decorators."""
    return Parameters(_layers(function)[-1])


def check(name: str, original: Any, ours: Any, skipped: int, by_name: bool) -> None:
    """Raises Misfit unless `ours`, without its first `skipped` parameters, accepts every call that `original` does.

    Set `by_name` if errors in `ours` would reach the server. Its parameters must then have the original's names too.
    """
    if not _layers(original):  # a native function has no code to compare
        return
    theirs, taken = parameters(original), parameters(ours)
    wanted = taken.positional[skipped:]
    needed = len(wanted) - len(getattr(ours, "__defaults__", None) or ())
    fits = (
        needed <= len(theirs.positional)
        and (taken.star or not (theirs.star or len(theirs.positional) > len(wanted)))
        and (taken.stars or not (theirs.stars or set(theirs.named) - set(taken.named)))
        and not (by_name and any(their not in (our, "self") for their, our in zip(theirs.positional, wanted)))
    )
    if not fits:
        raise Misfit(f"{name} takes ({theirs.as_declared()})")
