"""Runs a command under the shim, and waits until the command and any daemons that it started have ended."""

import contextlib
import ctypes
import os
import shutil
import signal
from collections.abc import Sequence
from typing import NamedTuple

from ...errors import LeakblameError
from ..recording import Recording
from ..settings import Settings
from ..watching.process_tree import Tree
from ..watching.thread import WatcherThread
from . import signals
from .inheritance import Inheritance
from .supervisor import AWAITED, Supervisor, is_init

_SET_NAME, _SET_CHILD_SUBREAPER = 15, 36


class Outcome(NamedTuple):
    status: int
    """The command's exit status, or 128 + N for signal N."""
    was_recorded: bool


def _find_program(name: str) -> str:
    if program := shutil.which(name):
        return program
    cause = "it is not an executable file" if os.path.exists(name) and "/" in name else "command not found"
    hint = "Give the words of the command separately, or use sh -c" if " " in name else "Check its name and PATH"
    raise LeakblameError(f"cannot run {name!r}: {cause}. {hint}.")


def launch(command: Sequence[str], settings: Settings, marks_http: bool = False) -> Outcome:
    inheritance, program, tree = Inheritance(), _find_program(command[0]), Tree(os.getpid())
    recording = Recording(settings, program, tree)
    variables = recording.prepare(marks_http)
    libc = ctypes.CDLL(None)
    libc.prctl(_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    libc.prctl(_SET_NAME, b"leakblame", 0, 0, 0)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_BLOCK, AWAITED)
    try:
        pid = inheritance.start(program, command, variables)
    except OSError as error:
        recording.discard()
        raise LeakblameError(f"cannot run {command[0]!r}: {error.strerror}. Check its #! line.") from None
    recording.follow(pid)
    relay, watcher_thread = signals.Relay(tree), WatcherThread(recording)
    supervisor = Supervisor(pid, tree, relay, watcher_thread)
    status = supervisor.run()
    relay.close()
    watcher_thread.finish(supervisor.has_failed)
    if is_init():
        # Had the command been PID 1, the kernel would have killed the other processes when it ended. Do the same, or
        # they may hold the server's port while the findings are printed.
        with contextlib.suppress(OSError):
            os.kill(-1, signal.SIGKILL)
    while signal.sigtimedwait(AWAITED, 0):
        pass
    signal.pthread_sigmask(signal.SIG_SETMASK, inheritance.mask)
    return Outcome(status, was_recorded=bool(recording.capture))
