"""Decides whether a process can safely make a heap walk.

A heap walk forks a copy of the process. The server pauses during the fork, and while the copy lives, each page that the
server writes takes memory twice.
"""

import contextlib
import os
import re
from pathlib import Path
from typing import Literal, NamedTuple

from ...linux import procfs
from ...linux.cgroup import Cgroup
from ...sizes import GIB, MIB
from .task_slots import TaskSlots

Obstacle = Literal["near-limit", "long-pause", "seccomp", "pinned", "few-tasks", "old-kernel"]

LONGEST_PAUSE = 0.25
"""The longest that a heap walk may pause the server, in seconds. Every request in flight is delayed by the pause."""
_PAUSE_FOR_A_GIB = 0.024
"""The seconds of pause for each GiB of a heap of small objects.
Large arrays take under half of that. This puts LONGEST_PAUSE at about 10 GiB."""
_PAUSE_FOR_A_GIB_READ = 0.4
"""The seconds of pause for each GiB of rows, which the shim reads, and of pinned pages, which the kernel copies during
the fork. This puts LONGEST_PAUSE at 640 MiB."""
_KEPT_FREE = 0.1
"""The share of a cgroup's limit, and of the machine's available memory, that a heap walk must leave free.
The server goes on allocating meanwhile, so the margin gives time to call the heap walk off."""
_TABLES_RESERVED = 3 * GIB
"""Address space that a heap walk reserves for its tables. It matters only where the kernel does not overcommit."""
_ALL_COPIED_UP_TO = GIB
"""The server is assumed to write, and so to duplicate, all of its memory up to this size during a heap walk."""
_ONE_PAGE_COPIED_IN = 4
"""A larger server is assumed to write one page in this many, as a heap walk lasts only a few seconds."""
_FIRST_KERNEL_SAFE_FOR_PINNED_PAGES = (5, 12)
"""From this Linux version on, a fork leaves pinned pages with the parent."""


class Subject(NamedTuple):
    """A process that might make a heap walk."""

    status: dict[str, str]
    registered: int = 0
    """The bytes that it has had CUDA pin, as the shim counted them. NVIDIA's driver leaves them out of VmPin."""
    is_killed_whole: bool = False
    """Whether an OOM kill of its copy would kill it too."""

    @property
    def pinned(self) -> int:
        """The private bytes that are pinned. The kernel copies these during the fork, not when they are written."""
        return max(procfs.size(self.status, "VmPin"), min(self.registered, procfs.size(self.status, "RssAnon")))


class Room(NamedTuple):
    """The limits that a heap walk is given, in MiB."""

    allowance: int
    most_anonymous: int
    """The size to which the process's anonymous memory may grow and still leave room for a heap walk."""


def _allowance(status: dict[str, str]) -> int:
    """The bytes allowed for the copy's tables, rounded up so that the figure seldom changes.
    The tables take 16 bytes for each object and an object takes 32 or more, so half of the heap is enough."""
    unit = 16 * MIB
    return min(procfs.size(status, "RssAnon") // 2 // unit * unit + unit, 512 * MIB)


def need(subject: Subject) -> int:
    """The bytes that must be free for the process to make a heap walk.

    A large server writes only part of its memory in a few seconds. If it writes more, the heap walk is called off, or
    else the copy is OOM-killed. Where that would kill the server too, there must be room for every page.
    """
    status, anonymous = subject.status, procfs.size(subject.status, "RssAnon")
    written = max(anonymous // _ONE_PAGE_COPIED_IN, _ALL_COPIED_UP_TO)
    copied = anonymous if subject.is_killed_whole else min(anonymous, written + subject.pinned)
    return copied + _allowance(status) + procfs.size(status, "VmPTE")


def room(status: dict[str, str], spare: float) -> Room:
    """Returns the limits to give the shim for the process's heap walk.

    `spare` is the memory that would still be free during a heap walk made now. Each byte that the process grows by uses
    up to 2.5 of those bytes: itself, its copy, and half a byte of tables.
    """
    growth = 2 ** (int(max(spare / 3, 1)).bit_length() - 1)  # rounded down, so that it seldom changes
    most = (procfs.size(status, "RssAnon") + growth) // MIB + 1
    return Room((_allowance(status) + min(growth // 2, 256 * MIB)) // MIB, most)


def free_bytes(cgroup: Cgroup | None) -> float:
    """The bytes that can be used before either the machine or the cgroup comes near its limit."""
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
    """Whether a heap walk would pause the process for longer than LONGEST_PAUSE.
    The pause is spent reading the rows and copying page tables. Huge pages need few tables, so they are left out."""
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
    """Whether a heap walk could break a device's DMA transfers.

    Before Linux 5.12, if the server writes to a pinned page after a fork, the server gets a new page and the device
    goes on using the old one, which now belongs to the copy.
    """
    release = tuple(int(number) for number in re.findall(r"\d+", os.uname().release)[:2])
    if release >= _FIRST_KERNEL_SAFE_FOR_PINNED_PAGES:
        return False
    return procfs.size(status, "VmPin") > 0 or b" /dev/nvidia" in procfs.read(f"/proc/{status.get('Pid')}/maps")


def obstacle(subject: Subject, free: float, usual_filters: int) -> Obstacle | None:
    """Returns the reason why forking the process now could harm it, or None.

    If the server has added seccomp filters beyond `usual_filters`, one of them may kill it for making a process.
    """
    status = subject.status
    if procfs.seccomp_filters(status) > usual_filters:
        return "seccomp"
    if _would_break_transfers(status):
        return "pinned"
    return "near-limit" if need(subject) > free or _would_overcommit(status) else None


def first_obstacle(
    pid: int, subject: Subject, is_pause_too_long: bool, free: float, usual_filters: int, slots: TaskSlots
) -> Obstacle | None:
    """Runs every safety check, and returns the first reason why the process must not make a heap walk now, or None.
    The caller passes in the result of `pauses_too_long`, which is slow and so worth caching."""
    if is_pause_too_long:
        return "long-pause"
    if found := obstacle(subject, free, usual_filters):
        return found
    return "few-tasks" if slots.are_few_for(pid, subject.status) else None
