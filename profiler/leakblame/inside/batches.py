"""Requests that are served together. What the batch allocates is charged to its first, and shared by all."""

from __future__ import annotations

from . import native

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable


def begin(ids: Iterable[str | bytes | bytearray | None], label: str) -> list[int]:
    """Begins them, and makes the batch the current request."""
    handles: list[int] = []
    for id in ids:
        handles.append(
            native.begin(bytes(id) if isinstance(id, bytearray) else id, label, handles[0] if handles else 0)
        )
    native.current.set(handles[0] if handles else 0)
    return handles


def gather(handles: Iterable[int]) -> None:
    """The same for requests that have begun already."""
    first, *others = [handle for handle in handles if handle] or [0]
    for handle in others:
        native.join(handle, first)
    native.current.set(first)
