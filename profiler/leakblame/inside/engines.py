"""What the adapters of LLM engines share. An engine gives requests its own IDs, and uses those at every step."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

from . import native
from .batches import Step
from .patching import bracket

_MOST_REMEMBERED = 4096


def remember(table: dict[int, Any], inner: str, value: Any) -> None:
    """Stores `value` by the hash of the engine's ID. Keeping the server's string itself would look like a leak."""
    if len(table) >= _MOST_REMEMBERED:
        del table[next(iter(table))]
    table[hash(inner)] = value


class Engine:
    def __init__(self, look_up: Callable[[str], bytes]) -> None:
        self._look_up = look_up
        self._ids: dict[int, bytes] = {}

    def clients_id(self, inner: str) -> bytes:
        found = self._ids.get(hash(inner))
        if found is None:
            found = native.find_alias(inner) or self._look_up(inner)
            remember(self._ids, inner, found)
        return found

    def step(self, inner_ids: Iterable[str]) -> Step:
        return Step(map(self.clients_id, inner_ids))

    def as_a_step(self, owner: Any, name: str, members: Callable[[Any], Iterable[str]]) -> None:
        """Makes each call of a method a step. `members` gets its first argument, and returns the engine's IDs."""

        def begin(instance: Any, /, *args: Any, **kwargs: Any) -> Step:
            return self.step(members([*args, *kwargs.values()][0]))

        bracket(owner, name, begin, Step.end)
