"""Works out how much memory leakblame can use without causing an OOM kill of a server in the same cgroup."""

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
"""The memory that Python, numpy and a small capture need, not counting file pages that the kernel can drop."""
FOR_NUMPY = LEAST / 2
"""The part of LEAST that is already in use once numpy has been imported."""
_BYTES_A_ROW = 600
_KEPT_FREE = 8 * MIB
"""The bytes that are always left free for the server. Reading a capture thus needs this much more than LEAST."""
_SHARE_KEPT_FREE_IF_KILLED_WHOLE = 0.1
"""The share of the limit that is left free under memory.oom.group, where an OOM kill of us kills the server too."""
_POLL = 0.01
"""The seconds between checks of the cgroup under memory.oom.group. We must exit before the server fills it."""
TOO_LITTLE = (
    "too little memory is free under this container's limit. "
    "So as not to cause an OOM kill, copy the capture out and read it elsewhere."
)


def _free_in(cgroup: Cgroup | None) -> float:
    figures = cgroup.figures() if cgroup else {}
    if not (limit := min(filter(None, (figures.get("limit"), figures.get("high"))), default=0)):
        return inf
    is_killed_whole = cgroup and cgroup.is_killed_whole()
    kept = max(_KEPT_FREE, limit * _SHARE_KEPT_FREE_IF_KILLED_WHOLE) if is_killed_whole else _KEPT_FREE
    return limit - (figures["use"] or 0) + (figures["page_cache"] or 0) - kept


def free_bytes() -> float:
    """The bytes that we may still use under our own cgroup's limit, or infinity if there is no limit."""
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
    """Keeps this process from causing an OOM kill of the server. Call it before numpy is imported.

    Usually it is enough to be the OOM killer's first choice. Under memory.oom.group, though, killing us would kill the
    server too. There we set RLIMIT_DATA so that allocating more than is free fails, and start a thread that ends this
    process if the server uses up the free memory.
    """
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

    # Make OpenBLAS reserve its buffers before the limit is set. It never touches most of them, but exits if it cannot
    # have them.
    numpy.linalg.inv(numpy.eye(2))
    most = procfs.size(procfs.status("self"), "VmData") + max(int(_free_in(cgroup)), 0)
    soft, hard = resource.getrlimit(resource.RLIMIT_DATA)
    resource.setrlimit(resource.RLIMIT_DATA, (most if soft == resource.RLIM_INFINITY else min(most, soft), hard))


def for_names(free: float, rows: int) -> float:
    """The bytes that are left for the subprocess that reads a library's symbols, once `rows` rows are loaded."""
    return max(free - FOR_NUMPY - rows * _BYTES_A_ROW / 4, 0)
