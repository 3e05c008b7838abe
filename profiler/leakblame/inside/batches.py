"""Work that several requests share. Its memory is charged to a step, which lists them."""

from __future__ import annotations

from . import native

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Sequence


class Step:
    """A step, which is current from its creation until `end`, or until the end of a `with` block.
    Its members are given as handles or request IDs."""

    def __init__(self, members: Iterable[int | str | bytes]) -> None:
        # Make a list first. A tuple built from an iterator is resized, which would grow Python's free lists.
        self.handle = native.begin_step(*list(members))
        self.resume()

    def resume(self) -> None:
        self._outer = native.current.get(0)
        native.current.set(self.handle)

    def suspend(self) -> None:
        native.current.set(self._outer)

    def end(self, *ignored: object) -> None:
        self.suspend()
        native.end_step(self.handle)

    def __enter__(self) -> Step:
        return self

    __exit__ = end


_MOST_MISSING = 4
"""`handed_over` stops searching after this many missing aliases. A request that has just ended has none."""
_unfinished: dict[int, tuple[int, set[int]]] = {}
"""For each request of a batch: the batch's step, and the members that have not yet ended."""


def begin(ids: Iterable[str | bytes | bytearray | None], label: str) -> list[int]:
    """Begins requests that arrive together, and returns their handles.
    Their step becomes current, and lasts until `end` has been called for all of them."""
    handles = [native.begin(bytes(id) if isinstance(id, bytearray) else id, label) for id in ids]
    join(handles)
    return handles


def join(handles: list[int]) -> int:
    """Like `begin`, for requests that have just begun.
    Returns the handle that is now current: their step's, or the request's if there is only one."""
    if len(handles) == 1:
        current = handles[0]
    elif len(members := set(filter(None, handles))) < 2:
        current = sum(members)
    else:
        current = native.begin_step(*handles)
        _unfinished.update(dict.fromkeys(members, (current, members)))
    native.current.set(current)
    return current


def end(handle: int, outcome: int) -> None:
    if batch := _unfinished.pop(handle, None):
        step, members = batch
        members.discard(handle)
        if not members:
            native.end_step(step)
    native.end(handle, None, outcome)


def hand_over(handles: Sequence[int], key: str) -> None:
    """Publishes the requests' IDs under `key`, the server's own name for work that is going to another process."""
    for place, handle in enumerate(filter(None, handles)):
        native.post_alias(handle, f"{key}/{place}")


def handed_over(key: str) -> list[bytes]:
    """Returns the IDs of the requests that `hand_over` published under `key`."""
    ids: list[bytes] = []
    place = 0
    while place < len(ids) + _MOST_MISSING:
        if id := native.find_alias(f"{key}/{place}"):
            ids.append(id)
        place += 1
    return ids
