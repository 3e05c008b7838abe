"""How much memory a process of ours can take without bringing on an OOM kill of the server beside it."""

import contextlib
import os
import resource
import signal
import threading
import time
from math import inf
from pathlib import Path

from ..errors import LeakblameError
from ..linux import procfs
from ..linux.cgroup import Cgroup
from ..sizes import MIB
from .watching.process_tree import Tree

LEAST = 48 * MIB
"""What Python, numpy and a small capture take, beyond files that the kernel can drop."""
FOR_NUMPY = LEAST / 2
_BYTES_A_ROW = 600
_KEPT_FREE, _KEPT_FREE_IF_KILLED_WHOLE = 8 * MIB, 0.1
"""Bytes, and a share of the limit."""
_POLL = 0.01
TOO_LITTLE = (
    "too little memory is free under this container's limit. "
    "So as not to cause an OOM kill, copy the capture out and read it elsewhere."
)


def _free_in(cgroup: Cgroup | None) -> float:
    figures = cgroup.figures() if cgroup else {}
    if not (limit := min(filter(None, (figures.get("limit"), figures.get("high"))), default=0)):
        return inf
    kept = max(_KEPT_FREE, limit * _KEPT_FREE_IF_KILLED_WHOLE) if cgroup and cgroup.is_killed_whole() else _KEPT_FREE
    return limit - (figures["use"] or 0) + (figures["page_cache"] or 0) - kept


def free_bytes() -> float:
    """The bytes that may still be taken under our own cgroup's limit; infinite with none."""
    return _free_in(Cgroup.of())


def rows_within(free: float, most_rows: int) -> int:
    return int(min(most_rows, 5000 + (free - LEAST) / _BYTES_A_ROW))


def _leave_when_short(cgroup: Cgroup) -> None:
    while _free_in(cgroup) > 0:
        time.sleep(_POLL)
    for child in Tree(os.getpid()).children():
        with contextlib.suppress(OSError):
            os.kill(child, signal.SIGKILL)
    with contextlib.suppress(OSError):
        os.write(2, f"Error: {TOO_LITTLE}\n".encode())
    os._exit(2)


def stay_clear() -> None:
    """Keeps this process from bringing on an OOM kill of the server. Call it before numpy is imported.

    Mostly it is enough to be the OOM killer's first choice. Under memory.oom.group that would kill the server too. Then
    an allocation of more than is free is made to fail, and a thread ends this process if the server takes the room."""
    cgroup = Cgroup.of()
    if not cgroup or (free := _free_in(cgroup)) == inf:
        return
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    if not cgroup.is_killed_whole():
        with contextlib.suppress(OSError):
            Path("/proc/self/oom_score_adj").write_text("1000")
        return
    if free < LEAST:
        raise LeakblameError(TOO_LITTLE)
    threading.Thread(target=_leave_when_short, args=[cgroup], daemon=True).start()
    import numpy

    numpy.linalg.inv(numpy.eye(2))  # OpenBLAS reserves much that it never touches, and exits if it cannot
    most = procfs.size(procfs.status("self"), "VmData") + max(int(_free_in(cgroup)), 0)
    soft, hard = resource.getrlimit(resource.RLIMIT_DATA)
    resource.setrlimit(resource.RLIMIT_DATA, (most if soft == resource.RLIM_INFINITY else min(most, soft), hard))


def for_names(free: float, rows: int) -> float:
    """What is left for the process that reads a library's symbols."""
    return max(free - FOR_NUMPY - rows * _BYTES_A_ROW / 4, 0)
