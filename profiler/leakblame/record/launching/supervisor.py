"""Reaps the command's processes, passes signals on, and decides when the run is over."""

import os
import signal
import time
from math import inf

from ...capture.format.journal import LONGEST_SHUTDOWN
from ...linux import procfs
from ..watching.process_tree import Tree, is_a_copy
from ..watching.thread import WatcherThread
from . import signals

AWAITED = signals.FORWARDED | {signal.SIGCHLD}
_ORPHANS_GRACE = 1.0
"""The seconds that orphaned processes are given to end by themselves after the command has ended."""
_ORPHANS_SHUTDOWN = 10.0
"""The seconds that orphans are given after a stop signal, which may have ended a shell before the server under it."""
_LAST_WALK = 5.0
"""The extra seconds that we wait for a heap walk that began as the server ended."""
_ORPHANS_POLL = 0.02


def is_init() -> bool:
    """Whether we are a container's first process, so that the container ends when we do."""
    return os.getpid() == 1


class Supervisor:
    """The main thread's loop. It only reads /proc's stat and status files, so that slow I/O cannot delay a signal."""

    def __init__(self, command_pid: int, tree: Tree, relay: signals.Relay, watcher_thread: WatcherThread) -> None:
        self._command, self._tree, self._relay, self._watcher_thread = command_pid, tree, relay, watcher_thread
        self._status: int | None = None
        self._termination: tuple[int, bool] | None = None
        self._terminated_at = 0.0
        self._told: set[int] = set()
        self._orphans_due = self._leaving_at = inf

    @property
    def has_failed(self) -> bool:
        """Whether the command failed without having been told to stop."""
        return bool(self._status) and not self._termination

    def run(self) -> int:
        """Returns the command's exit status, or 128 + N for signal N."""
        while self._status is None or not self._is_time_to_leave():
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
        if left := self._orphans()[0]:
            self._watcher_thread.note("left-behind", pids=left[:100])
        code = os.waitstatus_to_exitcode(self._status)
        return code if code >= 0 else 128 - code

    def _orphans(self) -> tuple[list[int], bool]:
        """Returns the PIDs of our children that belong to the server, and whether any other is a heap walk's copy."""
        children = {pid: found for pid in self._tree.children() if (found := procfs.stat(pid))}
        servers = [pid for pid, found in children.items() if not is_a_copy(found)]
        return servers, len(servers) < len(children)

    def _is_time_to_leave(self) -> bool:
        late = time.monotonic() - self._leaving_at
        return late >= 0 and (late > _LAST_WALK or not self._orphans()[1])

    def _next_signal(self) -> signal.struct_siginfo | None:
        """Waits for a signal. While we are waiting for orphans it polls instead, and may return None.

        It never uses a timed wait. If we are stopped until after the timeout, Python's sigtimedwait returns a signal
        that nobody sent.
        """
        if self._status is None or (not self._termination and self._leaving_at == inf):
            return signal.sigwaitinfo(AWAITED)
        if not (info := signal.sigtimedwait(AWAITED, 0)):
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
                self._watcher_thread.note("ended", pid=pid, status=status)
            if pid == self._command and self._status is None:
                self._note_the_end(status)

    def _note_the_end(self, status: int) -> None:
        """Records that the command has ended, and decides when to leave.

        A command that succeeded may have started a daemon, so we stay. After a failure we leave soon, because whatever
        restarts the server is waiting for us to exit.
        """
        now = time.monotonic()
        self._status, self._orphans_due = status, now + _ORPHANS_GRACE
        if now > self._terminated_at + LONGEST_SHUTDOWN:
            self._termination = None
        if is_init():
            self._leaving_at = now
        elif status:
            self._leaving_at = now + (_ORPHANS_SHUTDOWN if self._termination else _ORPHANS_GRACE)
        if self._leaving_at < inf and not self._termination:
            self._watcher_thread.note("server-ended")

    def _pass_on(self, info: signal.struct_siginfo) -> None:
        if info.si_signo in signals.TERMINATING:
            self._watcher_thread.note_stop_signal(info.si_signo)
        reached_group = self._relay.reached_group(info)
        if info.si_signo in signals.TERMINATING:
            self._termination, self._terminated_at = (info.si_signo, reached_group), time.monotonic()
        elif not reached_group and procfs.descends_from(info.si_pid, os.getpid()):
            # A server may signal its parent to say that it is ready. It must not get that signal back.
            return
        self._tell(info.si_signo, reached_group, skipping=set())
        if signals.suspends_the_job(info):
            os.kill(os.getpid(), signal.SIGSTOP)

    def _tell(self, number: int, reached_group: bool, skipping: set[int]) -> None:
        """Passes a signal on to the command, which is responsible for its own children.
        Once the command has ended, the signal goes to each daemon that it left."""
        pids = {self._command} if self._status is None else set(self._tree.children()) - skipping
        self._relay.forward(number, pids, reached_group)
        if number in signals.TERMINATING:
            self._told |= pids
