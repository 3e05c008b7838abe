"""The recording of a launched command: its capture, its metrics server and its watcher.

Without --rolling somebody is waiting for this one capture, so a failure to set it up is an error. With --rolling the
server matters more: the failure is reported on stderr, the command runs anyway, and the setup is tried again.
"""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from ..capture.format import folder as capture_folder
from ..capture.format.journal import Journal
from ..linux import clock, procfs
from . import control, environment, unsupported_programs
from .file_broker import FileBroker
from .launching import restart
from .maintenance.live_verdicts import pages_without_a_capture
from .metrics_server import MetricsServer
from .settings import Settings
from .stderr import say
from .watching.process_tree import Tree
from .watching.watcher import Watcher


class OpenCapture(NamedTuple):
    journal: Journal
    watcher: Watcher


class Recording:
    def __init__(self, settings: Settings, program: str, tree: Tree) -> None:
        self._settings, self._program, self._tree = settings, program, tree
        self._started, self._had_folder = clock.now(), os.path.exists(settings.folder)
        self._obstacle = unsupported_programs.find_obstacle(program)
        self._metrics_server = MetricsServer(settings.listen, pages_without_a_capture()) if settings.listen else None
        self._file_broker: FileBroker | None = None
        self._pid = 0
        self.capture: OpenCapture | None = None

    @contextlib.contextmanager
    def _surviving(self, consequence: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if not self._settings.rolling and not self._pid:
                raise
            say(f"{str(error).rstrip('.')}. {consequence}")

    def _open(self) -> None:
        settings = self._settings
        with restart.beginning(settings, "run", self._started) as undoing:
            journal = Journal(settings.folder, control.journal_room(settings))
            undoing.callback(journal.close)
            socket_name = self._file_broker.name if self._file_broker else ""
            budget = control.Control(settings, socket_name) if settings.max_size or settings.rolling else None
            if budget:
                undoing.callback(budget.close)
            watcher = Watcher(settings, journal, self._tree, budget, self._metrics_server)
            if self._file_broker:
                self._file_broker.serve_files(settings.folder, budget)
        if self._obstacle:
            watcher.blind_spots.note_obstacle(os.path.realpath(self._program), self._obstacle)
        self.capture = OpenCapture(journal, watcher)

    def prepare(self, marks_http: bool) -> dict[bytes, bytes]:
        """Sets up what must exist before the command starts, and returns the command's environment."""
        settings, shim = self._settings, None
        with self._surviving("The command runs, and is only watched from outside."):
            shim = environment.loadable_shim(marks_http)
            self._file_broker = FileBroker(lambda pid: procfs.descends_from(pid, os.getpid()))
        if self._metrics_server:
            with self._surviving("The command runs, and the port is opened as soon as it can be."):
                self._metrics_server.bind()
        with self._surviving("The command runs, and is recorded as soon as it can be."):
            self._open()
        if not shim or not self._file_broker or (self._obstacle and self._obstacle.is_hurt_by_preload):
            return environment.as_given()
        # If the capture could not be made yet, the folder may hold someone else's. The shim is then given no folder,
        # and the file broker opens every file.
        folder = settings.folder if self.capture else Path(os.devnull)
        is_controlled = bool(settings.max_size or settings.rolling)
        setting = environment.capture_setting(
            folder, settings.interval, self._file_broker.name, is_controlled, settings.walks
        )
        return environment.with_shim(shim, setting)

    def discard(self) -> None:
        if self.capture:
            capture_folder.discard(self._settings.folder, keep_folder=self._had_folder or bool(self._settings.rolling))

    def _note_launch(self) -> None:
        if self.capture:
            self.capture.journal.write("launched", pid=self._pid, program=self._program)

    def follow(self, pid: int) -> None:
        """Starts the recorder's threads. They must not exist until the command has been forked."""
        self._pid = pid
        self._note_launch()
        with self._surviving("The server runs on."):
            if self._file_broker:
                self._file_broker.start()
            if self._metrics_server:
                self._metrics_server.start()

    def try_again(self) -> None:
        """Tries again to make a capture that could not be made at first."""
        with contextlib.suppress(Exception):
            self._open()
            self._note_launch()
            say(f"recording into {self._settings.folder} has begun.")
