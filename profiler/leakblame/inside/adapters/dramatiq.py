"""Dramatiq's messages. An async actor inherits the mark from the thread that waits for it."""

from __future__ import annotations

import sys
from typing import Any

from .. import tasks
from ..patching import bracket


def _starting(thread: Any, message: Any) -> tasks.Task:
    return tasks.Task(message.message_id, message.actor_name)


def _ended(marked: tasks.Task, *result: object) -> None:
    marked.end(has_failed=not result)


def install(module: Any) -> None:
    thread = getattr(module, "WorkerThread", None) or module._WorkerThread  # their names before Dramatiq 2
    bracket(thread, "process_message", _starting, _ended)
    consumer = getattr(module, "ConsumerThread", None) or module._ConsumerThread
    bracket(consumer, "handle_message", tasks.note_arrival, lambda *ignored: None)
    bracket(sys.modules["dramatiq.broker"].MessageProxy, "stuff_exception", tasks.fail, lambda *ignored: None)
