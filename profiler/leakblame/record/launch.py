"""Runs a command under the shim, and stays until its last descendant has ended."""

import ctypes
import os
import shutil
import signal
import time
from collections.abc import Sequence

from ..capture import folder as capture_folder
from ..capture.journal import LONGEST_SHUTDOWN, Journal
from ..errors import LeakblameError
from . import binaries, control, earlier, environment, procfs, signals
from .background import Background
from .doorman import Doorman
from .inheritance import Inheritance
from .listening import Listener
from .settings import Settings
from .tree import Tree
from .watcher import Watcher

_SET_NAME, _SET_CHILD_SUBREAPER = 15, 36
_AWAITED = signals.FORWARDED | {signal.SIGCHLD}
# How long processes orphaned by a termination signal get to follow by themselves.
_ORPHANS_GRACE = 1.0
_ORPHANS_POLL = 0.02


def _find_program(name: str) -> str:
    if program := shutil.which(name):
        return program
    cause = "it is not an executable file" if os.path.exists(name) and "/" in name else "command not found"
    hint = "Give the words of the command separately, or use sh -c" if " " in name else "Check its name and PATH"
    raise LeakblameError(f"cannot run {name!r}: {cause}. {hint}.")


class _Supervisor:
    """Reaps the command's processes, and passes signals on.
    It reads no file but /proc's stat and status, and writes none."""

    def __init__(self, command_pid: int, tree: Tree, relay: signals.Relay, background: Background) -> None:
        self._command, self._tree, self._relay, self._background = command_pid, tree, relay, background
        self._status: int | None = None
        self._termination: tuple[int, bool] | None = None
        self._terminated_at = 0.0
        self._told: set[int] = set()
        self._orphans_due = float("inf")

    def run(self) -> int:
        while True:
            info = self._next_signal()
            if info and info.si_signo != signal.SIGCHLD:
                self._pass_on(info)
            elif info:
                self._reap()
                if self._status is not None and not self._tree.children():
                    break
            if self._termination and time.monotonic() > self._orphans_due:
                self._tell(*self._termination, skipping=self._told)
                self._orphans_due = time.monotonic() + _ORPHANS_GRACE
        code = os.waitstatus_to_exitcode(self._status)
        return code if code >= 0 else 128 - code

    def _next_signal(self) -> signal.struct_siginfo | None:
        """Waits for a signal. While orphans are awaited it polls instead, and may give None. Never a timed wait: if we
        are stopped past its end, Python's returns a signal that nobody sent."""
        if not self._termination or self._status is None:
            return signal.sigwaitinfo(_AWAITED)
        if not (info := signal.sigtimedwait(_AWAITED, 0)):
            time.sleep(_ORPHANS_POLL)
        return info

    def _reap(self) -> None:
        while True:
            try:
                pid, status = os.waitpid(-1, os.WNOHANG)
            except ChildProcessError:
                return
            if not pid:
                return
            if pid not in self._tree.helpers:
                self._background.note("ended", pid=pid, status=status)
            if pid == self._command and self._status is None:
                self._status, self._orphans_due = status, time.monotonic() + _ORPHANS_GRACE
                if time.monotonic() > self._terminated_at + LONGEST_SHUTDOWN:
                    self._termination = None

    def _pass_on(self, info: signal.struct_siginfo) -> None:
        if info.si_signo in signals.TERMINATING:
            self._background.note_stop_signal(info.si_signo)
        reached_group = self._relay.reached_group(info)
        if info.si_signo in signals.TERMINATING:
            self._termination, self._terminated_at = (info.si_signo, reached_group), time.monotonic()
        elif not reached_group and procfs.descends_from(info.si_pid, os.getpid()):
            return  # a server that signals its parent, to say that it is ready, must not get that back
        self._tell(info.si_signo, reached_group, skipping=set())
        if signals.suspends_the_job(info):
            os.kill(os.getpid(), signal.SIGSTOP)

    def _tell(self, number: int, reached_group: bool, skipping: set[int]) -> None:
        """Passes a signal on to the command, which speaks for its tree.
        Once that has gone, each daemon that it left is told."""
        pids = {self._command} if self._status is None else set(self._tree.children()) - skipping
        self._relay.forward(number, pids, reached_group)
        if number in signals.TERMINATING:
            self._told |= pids


def launch(command: Sequence[str], settings: Settings, marks_http: bool = False) -> int:
    """Runs the command under the shim, and returns its exit status, or 128 + N for signal N."""
    inheritance, folder = Inheritance(), settings.folder
    program, existed = _find_program(command[0]), folder.exists()
    shim = environment.loadable_shim(marks_http)
    listener = Listener(settings.listen) if settings.listen else None
    earlier.begin(settings, "run")
    journal = Journal(folder, control.journal_room(settings))
    budget = control.Control(settings) if settings.max_size or settings.rolling else None
    doorman = Doorman(folder, budget, lambda pid: procfs.descends_from(pid, os.getpid()))
    tree = Tree(os.getpid())
    watcher = Watcher(settings, journal, tree, budget, listener)
    setting = environment.capture_setting(folder, settings.interval, doorman.name, bool(budget), settings.looks)
    variables = environment.with_shim(shim, setting)
    if obstacle := binaries.find_obstacle(program):
        watcher.blindness.note_obstacle(os.path.realpath(program), obstacle)
        if obstacle.is_hurt_by_preload:
            variables = environment.as_given()
    libc = ctypes.CDLL(None)
    libc.prctl(_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    libc.prctl(_SET_NAME, b"leakblame", 0, 0, 0)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_BLOCK, _AWAITED)
    try:
        pid = inheritance.start(program, command, variables)
    except OSError as error:
        capture_folder.discard(folder, keep_folder=existed)
        raise LeakblameError(f"cannot run {command[0]!r}: {error.strerror}. Check its #! line.") from None
    journal.write("launched", pid=pid, program=program)
    doorman.start()
    if listener:
        listener.start()
    relay, background = signals.Relay(tree), Background(watcher, journal)
    status = _Supervisor(pid, tree, relay, background).run()
    relay.close()
    background.finish()
    while signal.sigtimedwait(_AWAITED, 0):
        pass
    signal.pthread_sigmask(signal.SIG_SETMASK, inheritance.mask)
    return status
