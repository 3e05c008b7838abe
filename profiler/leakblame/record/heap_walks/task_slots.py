"""Whether a heap walk, which takes two task slots, could take one that the server needs for a thread or a child."""

import functools
import re
import time
from math import inf

from ...linux import procfs
from ...linux.cgroup import Cgroup

_LEAST_FREE, _SHARE_FREE = 32, 1 / 4
"""The server may burst at any moment, so this many slots, and this share of a limit, must be free."""


def _is_near(limit: float, used: int) -> bool:
    return limit < inf and limit - used < max(_LEAST_FREE, limit * _SHARE_FREE)


@functools.lru_cache(maxsize=8)
def _tasks_of_user(uid: str, second: int) -> int:
    """Of those that can be seen from here. `second` has the count made at most once in each."""
    statuses = map(procfs.status, procfs.pids())
    return sum(int(one.get("Threads", 0)) for one in statuses if one.get("Uid", "").split()[:1] == [uid])


def _is_near_its_users_limit(pid: int, status: dict[str, str]) -> bool:
    """RLIMIT_NPROC counts all the tasks of a user, and does not bind root."""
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
