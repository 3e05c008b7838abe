"""Passes the recorder's signals on, so that the server gets each exactly once.

A signal sent to the process group (Ctrl-C, killpg, systemd) has reached the server already, and one
sent to the recorder alone has not. Nothing in the signal tells them apart. So a witness sits in the
group with every signal blocked: if it has the signal pending too, the group got it.
"""

import contextlib
import os
import shutil
import signal
import subprocess
import time
from collections.abc import Iterable

from ...linux import procfs
from ..watching.process_tree import Tree

TERMINATING = {signal.SIGINT, signal.SIGTERM, signal.SIGQUIT}
FORWARDED = TERMINATING | {
    signal.SIGHUP,
    signal.SIGUSR1,
    signal.SIGUSR2,
    signal.SIGWINCH,
    signal.SIGALRM,
    signal.SIGABRT,
    signal.SIGPWR,
    signal.SIGTTIN,  # gunicorn and uvicorn add and remove workers by these two
    signal.SIGTTOU,
    *range(signal.SIGRTMIN, signal.SIGRTMAX + 1),
}
_FROM_KERNEL = 0x80
_DELIVERY_SECONDS = 0.02


def suspends_the_job(info: signal.struct_siginfo) -> bool:
    """Whether the terminal sent this signal to stop a server that is running as a background job.
    The shell learns that the job has stopped only if we stop too."""
    return info.si_code == _FROM_KERNEL and info.si_signo in (signal.SIGTTIN, signal.SIGTTOU)


class Relay:
    """Tells whether a signal reached the whole group, and passes it on to the processes that missed it.
    Block the FORWARDED signals before creating this, so that the witness inherits the mask."""

    def __init__(self, tree: Tree) -> None:
        self._tree = tree
        self.witness: subprocess.Popen[bytes] | None = None
        self._new_witness()

    def _new_witness(self) -> None:
        old, cat = self.witness, shutil.which("cat", path=os.defpath)
        self.witness = None
        with contextlib.suppress(OSError), self._tree.starting_helper() as helpers:
            if cat:
                self.witness = subprocess.Popen([cat], stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, env={})
                helpers.add(self.witness.pid)
        self._dismiss(old)

    def _dismiss(self, witness: "subprocess.Popen[bytes] | None") -> None:
        if witness:
            witness.kill()
            witness.communicate()
            self._tree.helpers.discard(witness.pid)

    def close(self) -> None:
        self._dismiss(self.witness)

    def reached_group(self, info: signal.struct_siginfo) -> bool:
        time.sleep(_DELIVERY_SECONDS)
        pending = int(procfs.status(self.witness.pid).get("ShdPnd", "0"), 16) if self.witness else 0
        witnessed = bool(pending >> (info.si_signo - 1) & 1)
        if witnessed:
            self._new_witness()
        # The terminal's keys reach the group, but its hang-up reaches the session leader alone.
        return witnessed or (info.si_code == _FROM_KERNEL and info.si_signo != signal.SIGHUP)

    def forward(self, number: int, pids: Iterable[int], reached_group: bool) -> None:
        for pid in pids:
            with contextlib.suppress(OSError):
                if not (reached_group and os.getpgid(pid) == os.getpgrp()):
                    os.kill(pid, number)
