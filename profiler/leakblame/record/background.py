"""Runs the watcher, and all writing to the journal, on a thread of their own.

They read files that can be slow or never answer. The main thread, which passes signals on, only leaves errands here.
"""

import contextlib
import queue
import threading
import time
from collections.abc import Callable

from ..capture.journal import Journal
from .watcher import Watcher

_PATIENCE = 10
"""Seconds that the end of the run waits for the watcher's last look."""


class Background:
    def __init__(self, watcher: Watcher, journal: Journal) -> None:
        self._watcher, self._journal = watcher, journal
        self._errands: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def _run(self) -> None:
        while True:
            with contextlib.suppress(queue.Empty):
                errand = self._errands.get(timeout=self._watcher.step())
                if errand is None:
                    return self._watcher.finish()
                errand()

    def note(self, type: str, **fields: object) -> None:
        now = time.monotonic_ns()
        self._errands.put(lambda: self._journal.write(type, time=now, **fields))

    def note_stop_signal(self, number: int) -> None:
        self.note("stopping", signal=number, arrived=time.monotonic_ns())
        self._errands.put(self._watcher.look_before_shutdown)

    def finish(self) -> None:
        self._errands.put(None)
        self._thread.join(_PATIENCE)
        if self._thread.is_alive():
            self._journal.write("held-up")
            self._journal.write("finished")
