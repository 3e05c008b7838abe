"""Whether a process can afford a walk. While its copy lives, each page that the server writes takes memory twice."""

import contextlib
import os
import re
from pathlib import Path
from typing import Literal, NamedTuple

from ...linux import procfs
from ...linux.cgroup import Cgroup
from ...sizes import GIB, MIB

Obstacle = Literal["near-limit", "long-pause", "seccomp", "pinned", "few-tasks", "old-kernel"]

LONGEST_PAUSE = 0.25
_PAUSE_FOR_A_GIB = 0.024
"""The seconds of pause for each GiB of a heap of small objects. Large arrays take under half of that."""
_PAUSE_FOR_A_GIB_READ = 0.4
"""The seconds of pause for each GiB of rows, and of pinned pages, which the kernel copies at once."""
_KEPT_FREE = 0.1
"""The share of a cgroup's limit, and of the machine's available memory, that a heap walk must leave free."""
_TABLES_RESERVED = 3 * GIB
"""Address space that a heap walk reserves for its tables. It matters only where the kernel does not overcommit."""


class Subject(NamedTuple):
    """A process that might walk."""

    status: dict[str, str]
    registered: int = 0
    """The bytes that it has had CUDA pin, by our own rows. NVIDIA's driver never counts them in VmPin."""
    is_killed_whole: bool = False
    """Whether an OOM kill of its copy would kill it too."""

    @property
    def pinned(self) -> int:
        """The private bytes that are pinned, which the kernel copies at once."""
        return max(procfs.size(self.status, "VmPin"), min(self.registered, procfs.size(self.status, "RssAnon")))


class Room(NamedTuple):
    """The limits that a heap walk is given, in MiB."""

    allowance: int
    most_anonymous: int
    """The size to which the process may grow, and still have room for a walk."""


def _allowance(status: dict[str, str]) -> int:
    """The bytes allowed for the copy's tables, which take 16 bytes for each object, of 32 or more.
    It changes in steps."""
    step = 16 * MIB
    return min(procfs.size(status, "RssAnon") // 2 // step * step + step, 512 * MIB)


def need(subject: Subject) -> int:
    """The bytes that must be free for the process to walk.
    A large server writes only part of its memory in a few seconds. If it writes more, the heap walk is called off, or
    else the copy is killed. Where that would kill the server too, there must be room for every page."""
    status, anonymous = subject.status, procfs.size(subject.status, "RssAnon")
    copied = anonymous if subject.is_killed_whole else min(anonymous, max(anonymous // 4, GIB) + subject.pinned)
    return copied + _allowance(status) + procfs.size(status, "VmPTE")


def room(status: dict[str, str], spare: float) -> Room:
    """The limits for the process's walk.
    `spare` is what would be free during a heap walk now. Each byte of growth takes up to two and a half of those."""
    growth = 2 ** (int(max(spare / 3, 1)).bit_length() - 1)  # rounded down, so that it seldom changes
    most = (procfs.size(status, "RssAnon") + growth) // MIB + 1
    return Room((_allowance(status) + min(growth // 2, 256 * MIB)) // MIB, most)


def free_bytes(cgroup: Cgroup | None) -> float:
    """What can be taken with neither the machine nor the cgroup coming near its limit."""
    machine = procfs.fields("/proc/meminfo")
    free: float = procfs.size(machine, "MemAvailable") * (1 - _KEPT_FREE)
    figures = cgroup.figures() if cgroup else {}
    if limit := min(filter(None, (figures.get("limit"), figures.get("high"))), default=0):
        free = min(free, limit * (1 - _KEPT_FREE) - (figures["use"] or 0) + (figures["page_cache"] or 0))
    return free


def _would_overcommit(status: dict[str, str]) -> bool:
    if procfs.read("/proc/sys/vm/overcommit_memory").strip() != b"2":
        return False
    machine = procfs.fields("/proc/meminfo")
    left = procfs.size(machine, "CommitLimit") - procfs.size(machine, "Committed_AS")
    return left < 2 * (procfs.size(status, "VmData") + _TABLES_RESERVED)


def pauses_too_long(pid: int, subject: Subject, image: Path) -> bool:
    """Whether a heap walk would pause the process for over LONGEST_PAUSE.
    The pause is the kernel's copying of page tables, of which huge pages need few, and a pass over the rows."""
    status, read = subject.status, subject.pinned
    with contextlib.suppress(OSError):
        read += min(image.stat().st_size, procfs.size(status, "RssFile"))
    most_bytes = (LONGEST_PAUSE - read / GIB * _PAUSE_FOR_A_GIB_READ) / _PAUSE_FOR_A_GIB * GIB
    anonymous = procfs.size(status, "RssAnon")
    if anonymous <= most_bytes:
        return False
    if most_bytes < 0:
        return True
    return anonymous - procfs.size(procfs.fields(f"/proc/{pid}/smaps_rollup"), "AnonHugePages") > most_bytes


def _would_break_transfers(status: dict[str, str]) -> bool:
    """Whether a heap walk could break a device's transfers.
    Before Linux 5.12, a device goes on with the copy's page once the server has written to one that is pinned."""
    release = tuple(int(number) for number in re.findall(r"\d+", os.uname().release)[:2])
    if release >= (5, 12):
        return False
    return procfs.size(status, "VmPin") > 0 or b" /dev/nvidia" in procfs.read(f"/proc/{status.get('Pid')}/maps")


def obstacle(subject: Subject, free: float, usual_filters: int) -> Obstacle | None:
    """Why the process must not walk now, or None.
    A seccomp filter that a server has put on itself, beyond `usual_filters`, may kill it for making a process."""
    status = subject.status
    if procfs.seccomp_filters(status) > usual_filters:
        return "seccomp"
    if _would_break_transfers(status):
        return "pinned"
    return "near-limit" if need(subject) > free or _would_overcommit(status) else None
