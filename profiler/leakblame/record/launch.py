"""Runs a command under the shim, and stays until its last descendant has ended."""

import ctypes
import os
import shutil
import signal
import subprocess
import time
from collections.abc import Sequence
from pathlib import Path

from ..capture import folder as capture_folder
from ..capture.journal import Journal
from ..errors import LeakblameError
from . import binaries, control, environment, procfs, signals
from .doorman import Doorman
from .tree import Tree
from .watcher import Watcher

_SET_CHILD_SUBREAPER = 36
_AWAITED = signals.FORWARDED | {signal.SIGCHLD}
# How long processes orphaned by a termination signal get to follow by themselves.
_ORPHANS_GRACE = 1.0


def _find_program(name: str) -> str:
    if program := shutil.which(name):
        return program
    cause = "it is not an executable file" if os.path.exists(name) and "/" in name else "command not found"
    hint = "Give the words of the command separately, or use sh -c" if " " in name else "Check its name and PATH"
    raise LeakblameError(f"cannot run {name!r}: {cause}. {hint}.")


class _Supervisor:
    def __init__(self, command_pid: int, journal: Journal, watcher: Watcher) -> None:
        self._command, self._journal, self._watcher = command_pid, journal, watcher
        self._relay = signals.Relay()
        self._status: int | None = None
        self._termination: tuple[int, bool] | None = None
        self._told: set[int] = set()
        self._orphans_due = float("inf")

    def run(self) -> int:
        self._ignore_witness()
        while self._reap():
            pause = self._watcher.step()
            info = signal.sigtimedwait(_AWAITED, min(pause, _ORPHANS_GRACE))
            if info and info.si_signo != signal.SIGCHLD:
                self._pass_on(info)
            if self._termination and time.monotonic() > self._orphans_due:
                self._tell(*self._termination, skipping=self._told)
        self._relay.close()
        code = os.waitstatus_to_exitcode(self._status or 0)
        return code if code >= 0 else 128 - code

    def _ignore_witness(self) -> None:
        if self._relay.witness:
            self._watcher.tree.ignore(self._relay.witness.pid)

    def _reap(self) -> bool:
        """False once no descendant is left."""
        reaped = False
        while True:
            try:
                pid, status = os.waitpid(-1, os.WNOHANG)
            except ChildProcessError:
                return False
            if not pid:
                break
            reaped = True
            self._journal.write("ended", pid=pid, status=status)
            if pid == self._command and self._status is None:
                self._status, self._orphans_due = status, time.monotonic() + _ORPHANS_GRACE
        if not reaped or self._status is None:
            return True
        return bool(self._watcher.tree.children())

    def _pass_on(self, info: signal.struct_siginfo) -> None:
        arrived = time.monotonic_ns()
        if info.si_signo in signals.TERMINATING:
            self._watcher.stopping(arrived, info.si_signo)
        reached_group = self._relay.reached_group(info)
        self._ignore_witness()
        if info.si_signo in signals.TERMINATING:
            self._termination = info.si_signo, reached_group
        elif not reached_group and procfs.descends_from(info.si_pid, os.getpid()):
            return  # a server that signals its parent, to say that it is ready, must not get that back
        self._tell(info.si_signo, reached_group, skipping=set())

    def _tell(self, number: int, reached_group: bool, skipping: set[int]) -> None:
        """The command speaks for its tree. Once it has gone, each daemon that it left is told."""
        pids = {self._command} if self._status is None else set(self._watcher.tree.children()) - skipping
        self._relay.forward(number, pids, reached_group)
        if number in signals.TERMINATING:
            self._told |= pids


def launch(command: Sequence[str], folder: Path, interval: int, max_size: int | None = None) -> int:
    """Returns the command's exit status, or 128 + N for signal N."""
    program = _find_program(command[0])
    with environment.loadable_shim() as shim:
        existed = folder.exists()
        capture_folder.create(folder, interval)
        journal = Journal(folder, control.journal_room(max_size))
        if max_size:
            control.Control(folder, max_size)
        if reason := binaries.why_unseen(program):
            journal.write("unseen", program=program, reason=reason)
        doorman = Doorman(folder, lambda pid: procfs.descends_from(pid, os.getpid()))
        watcher = Watcher(folder, journal, Tree(os.getpid()))
        ctypes.CDLL(None).prctl(_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, _AWAITED)
        try:
            child = subprocess.Popen(
                command,
                env=environment.with_shim(
                    shim, environment.capture_setting(folder, interval, doorman.name, bool(max_size))
                ),
                close_fds=False,
                preexec_fn=lambda: signal.pthread_sigmask(signal.SIG_SETMASK, mask),
            )
        except OSError as error:
            capture_folder.discard(folder, keep_folder=existed)
            raise LeakblameError(f"cannot run {command[0]!r}: {error.strerror}. Check its #! line.") from None
        child.returncode = 0  # reaped below, not by subprocess
        journal.write("launched", pid=child.pid, program=program)
        doorman.start()
        status = _Supervisor(child.pid, journal, watcher).run()
        watcher.finish()
    while signal.sigtimedwait(_AWAITED, 0):
        pass
    signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    return status
