"""Paces a recurring job by what it costs."""

import time
from collections.abc import Callable


class Job:
    """A recurring job whose pauses grow with the length of the run, and with what the job costs.

    The pause is the time since the start divided by `slices`, kept within `bounds` seconds. It is longer if the job
    would otherwise use more than `share` of a core. The first `credit` CPU seconds are exempt from that share, so that
    a short run is measured often enough too.
    """

    def __init__(
        self, work: Callable[[], None], share: float, credit: float, slices: int, bounds: tuple[float, float]
    ) -> None:
        self._work, self._share, self._credit, self._slices, self._bounds = work, share, credit, slices, bounds
        self._started = self.due = time.monotonic()
        self._reserve, self._reserved_at, self._cost = credit, self._started, 0.0
        self._most_reserve = credit

    def hasten(self, credit: float) -> None:
        self._credit = max(self._credit, credit)
        self.due = time.monotonic()

    def catch_up(self, calm: float) -> None:
        """Makes the job due now, if a separate reserve of CPU time can pay for it.

        The reserve is as large as the credit, and refills at a quarter of the share. `calm` is the seconds for which
        the figures have been steady. The emptier the reserve, the more calm is required, so that a burst of changes
        leaves some of the reserve for measuring its end.
        """
        now = time.monotonic()
        self._reserve = min(self._reserve + (now - self._reserved_at) * self._share / 4, self._most_reserve)
        self._reserved_at = now
        settled = calm >= 4 * (self._most_reserve - self._reserve)
        if settled and self._reserve > 0 and self._credit < 0 and self.due > now:
            self._reserve -= self._cost
            self.due = now

    def run(self) -> None:
        before = time.thread_time()
        self._work()
        now, cost = time.monotonic(), time.thread_time() - before
        self._credit, self._cost = self._credit - cost, cost
        pause = min(max((now - self._started) / self._slices, self._bounds[0]), self._bounds[1])
        self.due = now + max(pause, cost / self._share if self._credit < 0 else cost * 10)
