"""Runs the watcher, and all writing to the journal, on a thread of their own.

They read files that can be slow or never answer. The main thread, which passes signals on, only leaves errands here.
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
"""Seconds that the end of the run waits for the watcher's last walk."""
_BETWEEN_TRIES = 1
"""Seconds between tries to make a capture that could not be made."""


class WatcherThread:
    def __init__(self, recording: Recording) -> None:
        self._recording, self._has_failed = recording, False
        self._errands: queue.SimpleQueue[Callable[[OpenCapture], None] | None] = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._next_try = time.monotonic() + _BETWEEN_TRIES
        try:
            self._thread.start()
        except RuntimeError as error:
            say(f"the watcher cannot run: {error}. The server runs on.")

    def _step(self) -> float:
        """Does what is due, and returns the seconds until more is."""
        if not self._recording.capture and time.monotonic() >= self._next_try:
            self._recording.try_again()
            self._next_try = time.monotonic() + _BETWEEN_TRIES
        return self._recording.capture.watcher.step() if self._recording.capture else _BETWEEN_TRIES

    def _run(self) -> None:
        while True:
            with contextlib.suppress(queue.Empty):
                errand, capture = self._errands.get(timeout=self._step()), self._recording.capture
                if errand is None:
                    return capture.watcher.finish(self._has_failed) if capture else None
                if capture:
                    errand(capture)

    def note(self, type: str, **fields: object) -> None:
        now = clock.now()
        self._errands.put(lambda capture: capture.journal.write(type, time=now, **fields))

    def note_stop_signal(self, number: int) -> None:
        self.note("stopping", signal=number, arrived=clock.now())
        self._errands.put(lambda capture: capture.watcher.walk_before_shutdown())

    def finish(self, has_failed: bool) -> None:
        self._has_failed = has_failed
        self._errands.put(None)
        if has_run := self._thread.ident is not None:
            self._thread.join(_PATIENCE)
        if (capture := self._recording.capture) and (self._thread.is_alive() or not has_run):
            capture.journal.write("held-up")
            capture.journal.write("finished", failed=has_failed)
