"""arq's jobs. `run_job` keeps a job's name and outcome to itself, so they are learnt from what it calls and counts."""

from __future__ import annotations

from typing import Any

from .. import native, tasks
from ..patching import around, bracket, replace
from ..request import outcome_of


async def _run(original: Any, worker: Any, job_id: Any, /, *args: Any, **kwargs: Any) -> Any:
    marked = tasks.Task(job_id, "job")
    try:
        return await original(worker, job_id, *args, **kwargs)
    except BaseException as error:
        marked.outcome = outcome_of(type(error))
        raise
    finally:
        marked.end()


def _unpacked(ignored: None, job: Any = None) -> None:
    if job and (marked := tasks.current()):
        native.set_label(marked.handle, str(job[0]))


def _counter_of_failures(name: str) -> property:
    """A worker adds to the counter in the context of the job that it counts."""

    def count(worker: Any, value: int) -> None:
        vars(worker)[name] = value
        if value:
            tasks.fail()

    return property(lambda worker: vars(worker)[name], count)


def install(module: Any) -> None:
    around(module.Worker, "run_job")(_run)
    bracket(module, "deserialize_job_raw", lambda *args, **kwargs: None, _unpacked)
    for name in ("jobs_failed", "jobs_retried"):
        replace(module.Worker, name, _counter_of_failures(name))
