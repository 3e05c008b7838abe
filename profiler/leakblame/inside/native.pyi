"""The shim's functions: preload/python/module.c."""

from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, TypeVar

current: ContextVar[int]
"""The handle of the request being served. The shim reads it at each sample."""

class Exchange:
    """Marks one HTTP request, from now until `end`. Until then it has its route's label if that is known, or else its
    method's. A subclass gives `label(status)`, which is asked unless the template is that known route."""

    method: str
    path: str
    handle: int
    status: int | None
    """None counts as 500."""
    template: str | None
    is_aborted: bool
    has_failed: bool
    is_answered: bool
    """All of the response was sent while the client was there. What happens later does not abort it."""
    def __init__(self, method: str, path: str, id: str | bytes | None, /) -> None: ...
    def end(self) -> None: ...

exchanges: dict[int, Any]
"""Those in flight, by handle."""

_Exchange = TypeVar("_Exchange", bound=Exchange)

def begin_asgi(exchange: type[_Exchange], scope: Any, /) -> _Exchange | None:
    """None unless the scope is of HTTP or a WebSocket."""

def note_sent(scope: Any, message: Any, is_gone: bool, /) -> None:
    """For each message that an ASGI application sends, with whether the client has left."""

def begin(id: str | bytes | None, label: str | None, /) -> int: ...
def begin_call(id: str | bytes | None, label: str | None, /) -> int:
    """As `begin`, for a client's call, which never continues another process's request."""

def guess_route(method: str, path: str, has_succeeded: bool, /) -> str:
    """The method and the path, with `{id}` for each segment that is not known to be fixed: requests/segments.c."""

def end(handle: int, label: str | None, outcome: int, /) -> None: ...
def begin_step(*members: int | str | bytes) -> int:
    """Each is a handle, or the ID of a request in any of the server's processes."""

def add_to_step(step: int, /, *members: int | str | bytes) -> None: ...
def end_step(step: int, /) -> None: ...
def post_alias(handle: int, alias: str, /) -> None:
    """Lets the server's other processes find this request's ID, for a while."""

def find_alias(alias: str, /) -> bytes | None: ...
def has_id(handle: int, /) -> int: ...
def set_id(handle: int, id: str | bytes | None, /) -> None: ...
def in_flight() -> int: ...
def observe_requests(on_end: Callable[[int], None] | None, /) -> None: ...
def gauge(kind: int, key: int, level: int, handle: int, function: str, file: str, line: int, /) -> None: ...
def sees_tensors() -> int: ...
def gpu_bytes() -> int:
    """All that this process has been seen to ask the driver for."""

def event(type: int, a: int, b: int, c: int, /) -> None: ...
def bracket(before: Callable[..., Any], method: Any, after: Callable[..., None], /) -> Any:
    """`before` gets the call's arguments. `after` gets what it returned, and the result unless the call raised."""

def intercept(before: Callable[..., Any], function: Any, after: Callable[..., None], /) -> int:
    """As `bracket`, in place, for calls from native code. All three must be Python functions. 0 if it was not done."""

def end_interceptions() -> None: ...
def directory() -> bytes: ...
def attached() -> int: ...
def warn(message: str, /) -> None: ...
def source(path: str, /) -> str | None: ...
def open_frames(line: int, handle: int, /) -> int: ...
def hook_allocators() -> None: ...
def find_collector(garbage: list[object], full_collections: int, /) -> None: ...
def note_collections() -> None: ...
def remember_interpreter(modules: object, isenabled: Any, get_threshold: Any, disable: Any, /) -> None:
    """With three functions of `gc`."""

def walk_at_the_end() -> None: ...
def closing(collector_enabled: bool, /) -> None: ...
