"""Schedules maintenance as jobs of the watcher. A compaction and a verdict that are due together share one helper."""

import time
from typing import NamedTuple

from ...capture.format.journal import Journal
from .. import headroom
from ..control import Control
from ..heap_walks.schedule import Schedule
from ..metrics_server import MetricsServer
from ..settings import Settings
from ..shared_memory.watch import SegmentWatch
from ..watching.blind_spots import BlindSpotWatch
from ..watching.pacing import Job
from ..watching.process_files import Images
from ..watching.process_tree import Tree
from .ended_processes import EndedProcesses
from .helper import Helper, Json
from .live_verdicts import LiveVerdicts
from .rolling import Rolling

_AGAIN_AFTER = 3600
"""The seconds before the warning that maintenance must wait is repeated in the server's log."""
_AFTER_A_FAILURE = 10
"""The seconds before the next try, after a helper failed or could not be started."""


class Surroundings(NamedTuple):
    tree: Tree
    images: Images
    segments: SegmentWatch
    walks: Schedule
    blind_spots: BlindSpotWatch


class Maintenance:
    def __init__(
        self,
        settings: Settings,
        journal: Journal,
        control: Control | None,
        metrics_server: MetricsServer | None,
        around: Surroundings,
    ) -> None:
        self._path, self._around, self._control = settings.folder.absolute(), around, control
        self._ended_processes = EndedProcesses(self._path, settings.rolling, journal, around.tree)
        self._rolling: Rolling | None = None
        self._verdicts: LiveVerdicts | None = None
        self._helper: Helper | None = None
        self._held_back_until = 0.0
        if settings.rolling and control:
            self._rolling = Rolling(self._path, settings.rolling, control, around.images)
        if metrics_server:
            self._verdicts = LiveVerdicts(metrics_server, around.blind_spots, around.walks.hasten)
        self._tidying = Job(self._tidy, 0.01, 0.5, 50, (0.5, 5))
        self.jobs = [self._tidying]
        if self._rolling or self._verdicts:
            self.jobs.append(Job(self._direct_helper, 0.002, 0.1, 200, (0.2, 1)))

    def _tidy(self) -> None:
        if self._path.is_dir():
            freed = self._ended_processes.fold(self._around.segments.inodes())
            self._ended_processes.thin_journal()
            if self._rolling:
                self._rolling.count_room()
            elif self._control and freed:
                self._control.take(-freed)

    def has_helper(self) -> bool:
        return bool(self._helper and self._helper.is_running())

    def end_helper(self) -> None:
        if self._helper:
            self._helper.end()
            self._helper, self._held_back_until = None, time.monotonic() + _AFTER_A_FAILURE

    def _hold_back(self, why: str) -> None:
        what = " and ".join(["compaction"] * bool(self._rolling) + ["live verdicts"] * bool(self._verdicts))
        self._around.blind_spots.say(f"{what} must wait, as {why}. The server runs on.", "helper", _AGAIN_AFTER)
        self._held_back_until = time.monotonic() + _AFTER_A_FAILURE
        if self._rolling and self._rolling.is_due():
            self._rolling.cannot_compact()

    def _take_answers(self, helper: Helper) -> None:
        self._helper, answers = None, helper.end()
        if self._rolling and "compact" in answers:
            self._rolling.take_in(helper.order["compact"])
        if self._verdicts and "judge" in answers:
            self._verdicts.take_in(helper.order["judge"], answers["judge"], helper.started)
        elif self._verdicts and "judge" in helper.order:
            self._verdicts.put_off()
        if {"compact", "judge"} & helper.order.keys() - answers.keys():
            self._hold_back(f"the last try failed ({answers.get('error', 'it was killed')})")

    def _next_order(self) -> Json:
        order = {}
        if self._rolling and self._rolling.is_due():
            order["compact"] = self._rolling.order()
        if self._verdicts and self._verdicts.due <= time.monotonic():
            order["judge"] = self._verdicts.order()
        return order

    def _direct_helper(self) -> None:
        if self._rolling:
            self._rolling.follow(list(self._around.tree.members))
            if self._rolling.has_lost_much_room():
                self._tidying.hasten(0)
        if self._verdicts:
            self._verdicts.is_recording = self._around.blind_spots.is_recording
        if self._helper and not self._helper.is_running():
            self._take_answers(self._helper)
        # Start no helper during a heap walk: the free memory has been set aside for its copy of the server.
        if self._helper or self._around.walks.is_busy or time.monotonic() < self._held_back_until:
            return
        if order := self._next_order():
            if (free := headroom.free_bytes()) < headroom.LEAST:
                return self._hold_back("too little memory is free under the limit")
            self._helper = Helper(order | {"folder": str(self._path), "free": free}, self._around.tree)
