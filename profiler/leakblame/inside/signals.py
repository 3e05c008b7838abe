"""Tells an error of ours, which must not reach the server, from one that the server's signal handler raised.

Python runs a handler inside whichever function is executing, ours too. A timeout or a request to stop is often an
ordinary exception that is raised there.
"""

from __future__ import annotations

from . import native

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import TracebackType


def came_from_a_handler(traceback: TracebackType | None) -> bool:
    """A handler is known by having been given the frame that it interrupted. The installed handlers would not do, as
    one may be any callable, and may replace itself before it raises."""
    while traceback and (inner := traceback.tb_next):
        for value in inner.tb_frame.f_locals.values():
            if any(one is traceback.tb_frame for one in (value if type(value) is tuple else (value,))):
                return True
        traceback = inner
    return False


def pass_on(error: Exception) -> None:
    """Call this before dropping an error. It raises it again if it is the server's."""
    if came_from_a_handler(error.__traceback__):
        raise error


native.spare_errors(came_from_a_handler)
