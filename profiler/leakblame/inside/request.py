"""`leakblame.request` and `leakblame.batch`. In a recorded process that lacks the package, this file is `leakblame`."""

from __future__ import annotations

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import AsyncIterator, Callable, Generator, Iterable
    from typing import Any, TypeVar

    Function = TypeVar("Function", bound=Callable[..., Any])

OK, ERROR, ABORTED = 1, 2, 3


def outcome_of(error_type: type[BaseException] | None) -> int:
    """Converts an exception's type to an outcome.
    The cancellations of asyncio, trio and concurrent.futures are recognized by name, as importing those is slow."""
    if error_type is None:
        return OK
    return ABORTED if error_type.__name__ in ("GeneratorExit", "CancelledError", "Cancelled") else ERROR


def _text(id: object) -> str | bytes:
    return id if isinstance(id, bytes) else str(id)


class batch:
    """Marks one step of work that several requests share. A request may be in many steps.

    `ids` are those of requests in this process or in another of the server's. Use it in `with` or
    `async with`. It does nothing when the process is not being recorded.
    """

    def __init__(self, ids: Iterable[object]) -> None:
        self._ids = [ids] if isinstance(ids, (str, bytes)) else ids
        self._native: Any = None
        self._step = self._outer = 0

    def __enter__(self) -> batch:
        self._native = native = sys.modules.get("_leakblame.native")
        if native:
            self._outer = native.current.get(0)
            self._step = native.begin_step(*[_text(id) for id in self._ids if id is not None])
            native.current.set(self._step)
        return self

    def __exit__(self, *error: object) -> None:
        if self._native:
            self._native.current.set(self._outer)
            self._native.end_step(self._step)

    async def __aenter__(self) -> batch:
        return self.__enter__()

    async def __aexit__(self, *error: object) -> None:
        self.__exit__()


class request:
    """Marks one request: what is allocated inside, in any task or pool thread, is charged to it.

    Use it in `with` or `async with`, or as a decorator on a function, coroutine or generator. An
    exception gives the outcome "error", and a cancelled task or a generator that is closed early
    "aborted". It does nothing when the process is not being recorded.

    `id` is generated when missing. On a decorator it may be a function of the call's arguments, and
    `label` defaults to the decorated function's name. `size` is that of its input in bytes, which
    the report relates to its peak. On a decorator it too may be a function of the arguments.
    """

    _begin = "begin"

    def __new__(cls, id: object = None, label: str | None = None, *, size: object = None) -> Any:
        if callable(id) and label is None and getattr(id, "__name__", "<lambda>") != "<lambda>":
            return cls()(id)  # @leakblame.request, with no parentheses
        return super().__new__(cls)

    def __init__(self, id: object = None, label: str | None = None, *, size: object = None) -> None:
        self._id, self._label, self._size = id, label, size
        self._native: Any = None
        self._handle = self._outer = 0
        self._outcome = OK
        self._arguments: Any = ()
        self._final_label: str | None = None

    def fail(self) -> None:
        """Gives the outcome "error" without an exception."""
        self._outcome = max(self._outcome, ERROR)

    def abort(self) -> None:
        """Gives the outcome "aborted": the client went away, or the work was cancelled."""
        self._outcome = ABORTED

    def __enter__(self) -> request:
        self._native = native = sys.modules.get("_leakblame.native")
        if native:
            if (tasks := sys.modules.get("_leakblame.tasks")) and (task := tasks.current()):
                task.discard()  # the program marks this work itself
            id = None if self._id is None else _text(self._id)
            self._handle = getattr(native, self._begin)(id, str(self._label or "request"))
            if self._size is not None and isinstance(self._size, int) and 0 < self._size < 1 << 40:
                native.set_body(self._handle, self._size)
            self._outcome = OK
            self._resume()
        return self

    def __exit__(self, error_type: type[BaseException] | None, *details: object) -> None:
        if self._native:
            self._suspend()
            self._native.end(self._handle, self._final_label, max(self._outcome, outcome_of(error_type)))

    async def __aenter__(self) -> request:
        return self.__enter__()

    async def __aexit__(self, error_type: type[BaseException] | None, *details: object) -> None:
        self.__exit__(error_type)

    def _resume(self) -> None:
        if self._native:
            self._outer = self._native.current.get(0)
            self._native.current.set(self._handle)

    def _suspend(self) -> None:
        # Not ContextVar.reset, which raises when a generator is finished in another context.
        if self._native:
            self._native.current.set(self._outer)

    def __call__(self, function: Function) -> Function:
        import functools
        import inspect

        def mark(args: Any, kwargs: Any) -> request:
            id = self._id(*args, **kwargs) if callable(self._id) else self._id
            marked = type(self)(id, self._label or getattr(function, "__qualname__", None))
            marked._size = self._size(*args, **kwargs) if callable(self._size) else self._size
            marked._arguments = args
            return marked

        def plain(*args: Any, **kwargs: Any) -> Any:
            with mark(args, kwargs):
                return function(*args, **kwargs)

        async def coroutine(*args: Any, **kwargs: Any) -> Any:
            with mark(args, kwargs):
                return await function(*args, **kwargs)

        # While a generator is suspended its consumer runs, and that is not part of the request.
        def generator(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
            with mark(args, kwargs) as marked:
                inner = function(*args, **kwargs)
                advance, value = inner.send, None
                while True:
                    try:
                        item = advance(value)
                    except StopIteration as stop:
                        return stop.value
                    marked._suspend()
                    try:
                        advance, value = inner.send, (yield item)
                    except BaseException as error:
                        advance, value = inner.throw, error
                    marked._resume()

        async def async_generator(*args: Any, **kwargs: Any) -> AsyncIterator[Any]:
            with mark(args, kwargs) as marked:
                inner = function(*args, **kwargs)
                advance, value = inner.asend, None
                while True:
                    try:
                        item = await advance(value)
                    except StopAsyncIteration:
                        return
                    marked._suspend()
                    try:
                        advance, value = inner.asend, (yield item)
                    except BaseException as error:
                        advance, value = inner.athrow, error
                    marked._resume()

        wrapper: Any = plain
        if inspect.iscoroutinefunction(function):
            wrapper = coroutine
        elif inspect.isgeneratorfunction(function):
            wrapper = generator
        elif inspect.isasyncgenfunction(function):
            wrapper = async_generator
        return functools.wraps(function)(wrapper)  # type: ignore[return-value]
