"""Work that several requests share. Its memory is charged to a step, which lists them."""

from __future__ import annotations

from . import native

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Sequence


class Step:
    """It is the current one from now until `end`, or the end of a `with` block. Members are handles or IDs."""

    def __init__(self, members: Iterable[int | str | bytes]) -> None:
        # A tuple that is made from an iterator is resized, and so adds to Python's free lists each time.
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
"""Of those that were handed over. One that has just ended has no alias."""
_unfinished: dict[int, tuple[int, set[int]]] = {}
"""For a request of a batch: its step, and the members that have yet to end."""


def begin(ids: Iterable[str | bytes | bytearray | None], label: str) -> list[int]:
    """Begins requests that arrive together. Their step is the current one, and lasts until `end` has had them all."""
    handles = [native.begin(bytes(id) if isinstance(id, bytearray) else id, label) for id in ids]
    join(handles)
    return handles


def join(handles: list[int]) -> int:
    """As `begin`, for requests that have just begun. Gives what is now current: their step, or the only one."""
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
    """Before work goes to another process under a name of the server's own."""
    for place, handle in enumerate(filter(None, handles)):
        native.post_alias(handle, f"{key}/{place}")


def handed_over(key: str) -> list[bytes]:
    """The IDs of its requests."""
    ids: list[bytes] = []
    place = 0
    while place < len(ids) + _MOST_MISSING:
        if id := native.find_alias(f"{key}/{place}"):
            ids.append(id)
        place += 1
    return ids
