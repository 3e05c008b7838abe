"""Celery's tasks, in any pool.

A worker builds each task's tracer once, and its parent pickles the functions that call one by name. So nothing is
patched: Celery's own signals reach a running worker.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from .. import tasks
from ..patching import change

_running: dict[int, tasks.Task] = {}
"""By the id() of Celery's own record of the attempt."""


def _starting(task_id: Any = None, task: Any = None, **ignored: Any) -> None:
    # A task that is run eagerly is part of the request or task that called it.
    if task is not None and not tasks.is_in_a_request():
        _running[id(task.request)] = tasks.Task(task_id, task.name)


def _ended(task: Any = None, state: Any = None, **ignored: Any) -> None:
    if task is not None and (marked := _running.pop(id(task.request), None)):
        marked.end(has_failed=state not in ("SUCCESS", "IGNORED"))


def install(module: Any) -> None:
    def connect(signal: Any, receiver: Callable[..., None]) -> None:
        def make() -> Callable[[], object]:
            signal.connect(receiver, weak=False)
            return lambda: signal.disconnect(receiver)

        change(make)

    connect(module.task_postrun, _ended)
    connect(module.task_prerun, _starting)
    if hasattr(module, "task_received"):
        connect(module.task_received, tasks.note_arrival)
    change(lambda: _running.clear)
