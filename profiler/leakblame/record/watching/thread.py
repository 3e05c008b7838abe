"""Runs the watcher, and all writing to the journal, on a separate thread.

That work uses files that can be slow or hang. The main thread must stay free to pass signals on, so it only queues
tasks for this thread.
"""

import contextlib
import queue
import threading
import time
from collections.abc import Callable

from ...linux import clock
from ..recording import OpenCapture, Recording
from ..stderr import say

_PATIENCE = 10
"""The seconds that the end of the run waits for the watcher to finish."""
_BETWEEN_TRIES = 1
"""Seconds between tries to make a capture that could not be made."""


class WatcherThread:
    def __init__(self, recording: Recording) -> None:
        self._recording, self._has_failed = recording, False
        self._tasks: queue.SimpleQueue[Callable[[OpenCapture], None] | None] = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._next_try = time.monotonic() + _BETWEEN_TRIES
        try:
            self._thread.start()
        except RuntimeError as error:
            say(f"the watcher cannot run: {error}. The server runs on.")

    def _run_due_jobs(self) -> float:
        """Runs the jobs that are due, and returns the seconds until the next one is."""
        if not self._recording.capture and time.monotonic() >= self._next_try:
            self._recording.try_again()
            self._next_try = time.monotonic() + _BETWEEN_TRIES
        return self._recording.capture.watcher.run_due_jobs() if self._recording.capture else _BETWEEN_TRIES

    def _run(self) -> None:
        while True:
            with contextlib.suppress(queue.Empty):
                task, capture = self._tasks.get(timeout=self._run_due_jobs()), self._recording.capture
                if task is None:
                    return capture.watcher.finish(self._has_failed) if capture else None
                if capture:
                    task(capture)

    def note(self, type: str, **fields: object) -> None:
        now = clock.now()
        self._tasks.put(lambda capture: capture.journal.write(type, time=now, **fields))

    def note_stop_signal(self, number: int) -> None:
        self.note("stopping", signal=number, arrived=clock.now())
        self._tasks.put(lambda capture: capture.watcher.walk_before_shutdown())

    def finish(self, has_failed: bool) -> None:
        self._has_failed = has_failed
        self._tasks.put(None)
        if has_run := self._thread.ident is not None:
            self._thread.join(_PATIENCE)
        if (capture := self._recording.capture) and (self._thread.is_alive() or not has_run):
            capture.journal.write("held-up")
            capture.journal.write("finished", failed=has_failed)
