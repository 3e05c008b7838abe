"""Holds a heap walk's copy still, as a busy machine can."""

import contextlib
import os
import signal
import time

from leakblame.capture.format.heap_walk_header import COPY_NAME
from leakblame.linux import procfs
from support.harness import descendants


def stop_a_copy(recorder):
    """The PID of a heap walk's copy, which is now stopped; or None."""
    for pid in descendants(recorder):
        if (found := procfs.stat(pid)) and (found.name, found.ppid) == (COPY_NAME, recorder):
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGSTOP)
            while (found := procfs.stat(pid)) and found.state not in "TZ":
                time.sleep(0.01)
            return found and found.state == "T" and pid
    return None
