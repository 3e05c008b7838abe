"""One step of a vLLM worker, which is spread over several calls and two threads."""

from __future__ import annotations

from typing import Any

from . import native
from .batches import Step
from .engines import Engine
from .patching import bracket, is_patched

_MOST_AWAITED = 8
"""The most steps that wait for their output to be fetched.
Only one rank's outputs ever are, so the rest must be ended."""


def scheduled(output: Any) -> list[str]:
    """The IDs of a step's requests. They include those that have just finished, as this step cleans up after them."""
    return [*output.num_scheduled_tokens, *output.finished_req_ids]


class WorkersStep:
    """Tracks a worker's current step.

    The step begins at `execute_model`. If that returns no output, the step lasts until the end of the `sample_tokens`
    call that follows. With async scheduling the output is only promised, and the step lasts until another thread has
    called `get_output`. The step is entered at every level that the calls pass through, so that it covers a plugin's
    wrappers too.
    """

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._step: Step | None = None
        self._depth, self._is_complete, self._is_awaited = 0, False, False
        self._awaited: dict[int, int] = {}
        """The handles of steps, by the id() of their promised output."""

    def execute(self, wrapper: Any, scheduler_output: Any, *args: Any, **kwargs: Any) -> None:
        if not self._depth:
            self._close()
            self._step = self._engine.step(scheduled(scheduler_output))
        self._depth += 1

    def execute_whole(self, wrapper: Any, given: Any) -> None:
        """For Ray's executor, which calls the model runner itself, and samples in the same call."""
        self.execute(wrapper, given[0] if isinstance(given, tuple) else given)
        self._is_complete = True

    def sample(self, *args: Any, **kwargs: Any) -> None:
        if self._step and not self._depth:
            self._step.resume()
        self._depth, self._is_complete = self._depth + 1, True

    def leave(self, ignored: None = None, output: Any = None) -> None:
        self._depth, self._is_complete = self._depth - 1, self._is_complete or output is not None
        try:
            if self._step and not self._is_awaited and hasattr(type(output), "get_output"):
                self._await(output, self._step.handle)
        finally:
            if self._step and not self._depth:
                self._step.suspend()
                if self._is_complete:
                    self._close()

    def _close(self) -> None:
        if self._step and not self._is_awaited:
            native.end_step(self._step.handle)
        self._step, self._is_complete, self._is_awaited = None, False, False

    def _await(self, output: Any, step: int) -> None:
        kind = type(output)  # each model runner has classes of its own
        if not is_patched(kind, "get_output"):
            bracket(kind, "get_output", self._fetching, self._fetched)
        for key in [id(output), *list(self._awaited)[:-_MOST_AWAITED]]:
            if never_fetched := self._awaited.pop(key, 0):
                native.end_step(never_fetched)
        self._awaited[id(output)], self._is_awaited = step, True

    def _fetching(self, output: Any) -> tuple[int, int]:
        outer, step = native.current.get(0), self._awaited.pop(id(output), 0)
        native.current.set(step or outer)
        return outer, step

    def _fetched(self, begun: tuple[int, int], *result: Any) -> None:
        outer, step = begun
        native.current.set(outer)
        if step:
            native.end_step(step)

    def begin_call(self, process: Any, call: Any) -> bool:
        """Enters the step if the call is part of one, and returns whether it did.
        `call` starts with the method's name and its arguments. From vLLM 0.36 a number comes before them."""
        method, arguments = call[isinstance(call[0], int) :][:2]
        if method == "execute_model":
            self.execute(None, arguments[0])
        elif method == "sample_tokens":
            self.sample()
        return method in ("execute_model", "sample_tokens")

    def end_call(self, was_entered: bool, *result: Any) -> None:
        if was_entered:
            self.leave()
