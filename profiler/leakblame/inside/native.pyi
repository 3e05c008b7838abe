"""Type stubs for the shim's functions, which are in preload/python/module.c."""

from collections.abc import Callable
from contextvars import ContextVar
from types import TracebackType
from typing import Any, TypeVar

current: ContextVar[int]
"""The handle of the request being served. The shim reads it at each sample."""

class Exchange:
    """Marks one HTTP request, from its creation until `end`.

    While in flight, its label is its route if that is already a known label, and otherwise its method. A subclass must
    define `label(status)`, which is called at the end unless the template is that known route.
    """

    method: str
    path: str
    handle: int
    status: int | None
    """None counts as 500."""
    template: str | None
    is_aborted: bool
    has_failed: bool
    is_answered: bool
    """Whether the whole response was sent while the client was there. If so, nothing later makes it aborted."""
    def __init__(self, method: str, path: str, id: str | bytes | None, content_length: str | None, /) -> None: ...
    def end(self) -> None: ...

exchanges: dict[int, Any]
"""The exchanges in flight, by handle."""

_Exchange = TypeVar("_Exchange", bound=Exchange)

def begin_asgi(exchange: type[_Exchange], scope: Any, /) -> _Exchange | None:
    """Begins an exchange for an ASGI scope. Returns None unless the scope is for HTTP or a WebSocket."""

def note_sent(scope: Any, message: Any, is_gone: bool, /) -> None:
    """Call this for each message that an ASGI application sends. `is_gone` says whether the client has left."""

def begin(id: str | bytes | None, label: str | None, /) -> int: ...
def begin_call(id: str | bytes | None, label: str | None, /) -> int:
    """Like `begin`, for a call from a client. Such a call never continues another process's request."""

def guess_route(method: str, path: str, has_succeeded: bool, /) -> str:
    """Returns the method and the path, with `{id}` for each segment that is not known to be fixed.
    See preload/requests/segments.c."""

def end(handle: int, label: str | None, outcome: int, /) -> None: ...
def begin_step(*members: int | str | bytes) -> int:
    """Begins a step. Each member is a handle, or the ID of a request in any of the server's processes."""

def add_to_step(step: int, /, *members: int | str | bytes) -> None: ...
def end_step(step: int, /) -> None: ...
def post_alias(handle: int, alias: str, /) -> None:
    """Lets the server's other processes look up this request's ID by `alias`, for a while."""

def find_alias(alias: str, /) -> bytes | None: ...
def discard(handle: int, /) -> None:
    """Ends a request without counting it."""

def is_open(handle: int, /) -> int:
    """Whether the request or step is in flight."""

def offer_id(handle: int, id: str | bytes | None, /) -> None:
    """Like `set_id`, but only if the request has none."""

def set_label(handle: int, label: str, /) -> None: ...
def set_id(handle: int, id: str | bytes | None, /) -> None: ...
def set_body(handle: int, size: int, /) -> None: ...
def in_flight() -> int: ...
def observe_requests(on_end: Callable[[int], None] | None, /) -> None: ...
def gauge(kind: int, key: int, level: int, handle: int, function: str, file: str, line: int, /) -> None: ...
def sees_tensors() -> int: ...
def gpu_bytes() -> int:
    """All the bytes that this process has been seen to request from the CUDA driver."""

def event(type: int, a: int, b: int, c: int, /) -> None: ...
def bracket(before: Callable[..., Any], method: Any, after: Callable[..., None], /) -> Any:
    """Wraps a method in two callbacks. `before` gets the call's arguments. `after` gets what `before` returned, and the
    call's result unless the call raised."""

def intercept(before: Callable[..., Any], function: Any, after: Callable[..., None], /) -> int:
    """Like `bracket`, but leaves the function in place and intercepts its calls from native code.
    All three must be Python functions. Returns 0 if it could not be done."""

def end_interceptions() -> None: ...
def spare_errors(is_the_servers: Callable[[TracebackType], bool], /) -> None:
    """An error in a callback of ours is dropped, unless this function is true of its traceback."""

def directory() -> bytes: ...
def attached() -> int: ...
def warn(message: str, /) -> None: ...
def source(path: str, /) -> str | None: ...
def open_frames(line: int, handle: int, /) -> int: ...
def hook_allocators() -> None: ...
def find_collector(garbage: list[object], full_collections: int, /) -> None: ...
def note_collections() -> None: ...
def remember_interpreter(modules: object, isenabled: Any, thresholds: Any, disable: Any, freeze_count: Any, /) -> None:
    """Saves sys.modules and four functions of `gc`, which heap walks need."""

def note_modules(count: int, /) -> None: ...
def walk_at_the_end() -> None: ...
def closing(collector_enabled: bool, /) -> None: ...
