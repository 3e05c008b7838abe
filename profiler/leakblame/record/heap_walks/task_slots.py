"""Checks the limits on the number of threads and processes: pids.max and RLIMIT_NPROC.

A heap walk takes two task slots. Near a limit, that could make the server's own next thread or child fail to start.
"""

import functools
import re
import time

from ...linux import procfs
from ...linux.cgroup import Cgroup

_LEAST_FREE = 32
"""The task slots that must be free, because the server may start a burst of threads at any moment."""
_SHARE_FREE = 1 / 4
"""The share of the limit that must be free as well, so that the margin grows with the limit."""


def _is_near(limit: int, used: int) -> bool:
    return limit - used < max(_LEAST_FREE, limit * _SHARE_FREE)


@functools.lru_cache(maxsize=8)
def _tasks_of_user(uid: str, second: int) -> int:
    """Counts the user's threads, in the processes that we can see.
    `second` is only a cache key, which makes the count happen at most once a second."""
    statuses = map(procfs.status, procfs.pids())
    return sum(int(one.get("Threads", 0)) for one in statuses if one.get("Uid", "").split()[:1] == [uid])


def _is_near_its_users_limit(pid: int, status: dict[str, str]) -> bool:
    """Whether the process is near RLIMIT_NPROC, which counts all of a user's tasks and does not apply to root."""
    uid = status.get("Uid", "0").split()[0]
    limit = uid != "0" and re.search(rb"Max processes +(\d+)", procfs.read(f"/proc/{pid}/limits"))
    if not limit:
        return False
    on_the_host = re.search(rb"/(\d+)", procfs.read("/proc/loadavg"))
    if on_the_host and not _is_near(int(limit[1]), int(on_the_host[1])):
        return False
    return _is_near(int(limit[1]), _tasks_of_user(uid, int(time.monotonic())))


class TaskSlots:
    def __init__(self, pid: int | str) -> None:
        self._cgroup = Cgroup.of(pid, controller="pids")

    def are_few_in_the_cgroup(self) -> bool:
        return any(_is_near(limit, used) for limit, used in (self._cgroup.task_limits() if self._cgroup else ()))

    def are_few_for(self, pid: int, status: dict[str, str]) -> bool:
        return self.are_few_in_the_cgroup() or _is_near_its_users_limit(pid, status)
