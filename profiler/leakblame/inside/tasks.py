"""Marks a piece of work that is no call from a client: a queue's task, or a loop's batch."""

from __future__ import annotations

import os

from . import native
from .request import ERROR, OK

_running: dict[int, Task] = {}
_served_by: object = None


class Task:
    """Marks a task, and makes it the current request, from its creation until `end`.
    Each attempt is a request of its own, and has the task's ID."""

    gives_way = False
    """Whether it ends when other work asks to begin. A loop's batch may have been set aside, with no sign of that."""

    def __init__(self, id: object, label: object) -> None:
        self._outer, self.outcome = native.current.get(0), OK
        self.handle = native.begin_call(None if id is None else str(id), str(label))
        if self.handle:
            _running[self.handle] = self
            native.current.set(self.handle)

    def _step_out(self) -> bool:
        if native.current.get(0) == self.handle:
            native.current.set(self._outer)
        return _running.pop(self.handle, None) is self

    def end(self, has_failed: bool = False) -> None:
        if self._step_out():
            native.end(self.handle, None, ERROR if has_failed else self.outcome)

    def discard(self) -> None:
        """Ends it without counting it."""
        if self._step_out():
            native.discard(self.handle)


def current() -> Task | None:
    return _running.get(native.current.get(0))


def fail(*ignored: object, **also_ignored: object) -> None:
    """Gives the current task the outcome "error", which an attempt that is to be retried gets too."""
    if task := current():
        task.outcome = ERROR


def note_arrival(*ignored: object, **also_ignored: object) -> None:
    """Call this when a worker is given a task. It may hold many before it runs one, and those are not start-up's."""
    global _served_by
    if _served_by != (recording := (os.getpid(), native.directory())):
        _served_by = recording
        native.discard(native.begin_call(None, None))


def is_in_a_request() -> bool:
    if (task := current()) and task.gives_way:
        task.end()
    return bool(native.is_open(native.current.get(0)))
