"""Schedules live verdicts, serves the newest one as metrics and a profile, and reports new leaks on stderr."""

import base64
import gzip
import time
from collections.abc import Callable

from ... import protobuf
from ..metrics_server import MetricsServer, Page, Pages
from ..watching.blind_spots import BlindSpotWatch
from .helper import Json

_SOONEST = 3
"""The seconds before the first verdict, and the shortest pause that is planned between two."""
_OLDEST = 55
"""The age in seconds that a verdict may reach, which keeps the metrics under a minute old.
It is counted from when the capture was read until the next verdict is ready."""
_TO_CONFIRM = 8
"""The longest pause after a verdict that finds a new leak, in seconds, so that the leak is soon confirmed."""
_MOST_OF_A_CORE = 0.1
"""The share of a core that verdicts may use. Slow verdicts are spaced out to fit it, even beyond _OLDEST."""
_FOR_NAMES = 0.002
"""The share of a core for naming native frames. It is ignored when a new leak has frames without names."""
_MOST_LINES = 100
"""The most leaks that are ever reported on stderr, which is shared with the server's log."""
_PROFILE_PATHS = "/debug/pprof/heap", "/debug/pprof/allocs"
"""Pyroscope and Parca ask for the second path by default. Go also serves one profile at both."""
_PPROFS_TIME = 9
"""The number of the field `time_nanos` in pprof's Profile message."""
_METRICS = "text/plain; version=0.0.4; charset=utf-8"


def _own_metrics(is_recording: bool, deaths: int, judged_at: float) -> bytes:
    """The three metrics that must be right even when no verdict can be made."""
    own = (
        ("recording", "gauge", "1 while nothing keeps the capture from being written.", int(is_recording)),
        ("worker_deaths_total", "counter", "Workers that died while the server went on.", deaths),
        ("verdict_timestamp_seconds", "gauge", "When the other figures are from.", judged_at),
    )
    lines = (
        f"# HELP leakblame_{name} {description}\n# TYPE leakblame_{name} {kind}\nleakblame_{name} {value}\n"
        for name, kind, description, value in own
    )
    return "".join(lines).encode()


def pages_without_a_capture() -> Pages:
    return {"/metrics": lambda: (_METRICS, _own_metrics(False, 0, 0.0))}


class LiveVerdicts:
    def __init__(
        self, metrics_server: MetricsServer, blind_spots: BlindSpotWatch, walk_in: Callable[[list[int]], None]
    ) -> None:
        self._blind_spots, self._walk_in = blind_spots, walk_in
        self._started = time.monotonic()
        self.due, self._names_due = self._started + _SOONEST, self._started
        self._metrics, self._profile, self._judged_at = b"", b"", 0.0
        self._deaths, self._last_death = 0, 0.0
        self._suspected: set[str] = set()
        self._said: set[str] = set()
        self.is_recording = True
        metrics_server.pages |= {"/metrics": self._metrics_page} | dict.fromkeys(_PROFILE_PATHS, self._profile_page)

    def _metrics_page(self) -> Page:
        return _METRICS, self._metrics + _own_metrics(self.is_recording, self._deaths, self._judged_at)

    def _profile_page(self) -> Page | None:
        """Returns the profile, stamped with the current time, because a scraper adds up profiles with equal times."""
        stamp = gzip.compress(protobuf.field(_PPROFS_TIME, time.time_ns()))  # gzip and protobuf both allow appending
        return ("application/octet-stream", self._profile + stamp) if self._profile else None

    def order(self) -> Json:
        return {"name_frames": time.monotonic() >= self._names_due}

    def put_off(self) -> None:
        self.due = time.monotonic() + _OLDEST / 2

    def _tell_of(self, leaks: list[Json]) -> bool:
        """Prints each leak once two verdicts in a row have found it.
        Returns True if a leak now awaits its second verdict, and none did before."""
        new = [leak for leak in leaks if leak["key"] not in self._said and len(self._said) < _MOST_LINES]
        for leak in new:
            if leak["key"] in self._suspected:
                self._said.add(leak["key"])
                self._blind_spots.say(leak["line"])
        was_waiting, self._suspected = bool(self._suspected), {leak["key"] for leak in new} - self._said
        return bool(self._suspected) and not was_waiting

    def take_in(self, order: Json, answer: Json, started: float) -> None:
        now, leaks = time.monotonic(), answer["leaks"]
        self._metrics, self._profile = answer["metrics"].encode(), base64.b64decode(answer["profile"])
        self._judged_at = round(time.time() - (now - started), 3)
        self._deaths += sum(death > self._last_death for death in answer["deaths"])
        self._last_death = max([self._last_death, *answer["deaths"]])
        if order["name_frames"]:
            self._names_due = now + answer["naming_seconds"] / _FOR_NAMES
        if any(leak["lacks_names"] and leak["key"] not in self._said for leak in leaks):
            self._names_due = now
        if without_holder := [pid for leak in leaks if leak["wants_a_walk"] for pid in leak["pids"]]:
            self._walk_in(without_holder)
        took, pause = now - started, max((now - self._started) / 4, _SOONEST)
        pause = min(pause, _TO_CONFIRM) if self._tell_of(leaks) else pause
        self.due = now + max(min(pause, _OLDEST - 2 * took), answer["seconds"] / _MOST_OF_A_CORE)
