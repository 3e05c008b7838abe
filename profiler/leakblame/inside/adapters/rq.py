"""RQ's jobs, in a worker or in the child that it forks for each.

Most such children end before an attach can reach them, so under an attach their parent marks the jobs.
"""

from __future__ import annotations

import re
from typing import Any

from .. import native, signals, tasks
from ..patching import bracket

_A_CALL = re.compile(r"\w+(?:\.\w+)+(?=\()")
"""The function's name in the description that RQ gives a job. One that the user gave may be any text."""


def _starting(worker: Any, job: Any, *more: Any, **named: Any) -> tasks.Task:
    marked = tasks.Task(job.id, "job")
    try:
        native.set_label(marked.handle, str(job.func_name))
    except Exception as error:  # the name is unpickled on first use, and RQ reports a failure itself
        signals.pass_on(error)
    return marked


def _ended(marked: tasks.Task, has_succeeded: bool = False) -> None:
    marked.end(has_failed=not has_succeeded)


def _forked(worker: Any, job: Any, *more: Any, **named: Any) -> tuple[tasks.Task, Any]:
    """The parent must not unpickle the job, as that would import the user's code into it."""
    name = _A_CALL.match(job.description or "")
    return tasks.Task(job.id, name[0] if name else "job"), job


def _waited(begun: tuple[tasks.Task, Any], *result: object) -> None:
    """Only Redis knows how the child fared. A job that is not kept has no status, and one that repeats is queued."""
    (marked, job), status = begun, None
    try:
        status = job.connection.hget(job.key, "status")
    except Exception as error:
        signals.pass_on(error)
    marked.end(has_failed=status not in (None, b"finished") and not getattr(job, "repeats_left", None))


def install(module: Any) -> None:
    worker = next(one for one in module.Worker.__mro__ if "perform_job" in vars(one))
    bracket(worker, "perform_job", _starting, _ended)
    if hasattr(worker, "handle_job_retry"):  # a job may ask for a retry by its result
        bracket(worker, "handle_job_retry", tasks.fail, lambda *ignored: None)
    if native.attached():
        # Not `execute_job`, which ends idle. A stop signal then raises, and would cut our callback short.
        bracket(module.Worker, "monitor_work_horse", _forked, _waited)
