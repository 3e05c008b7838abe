"""Whether a process can afford a look. While its copy lives, each page that the server writes takes memory twice."""

import contextlib
from pathlib import Path
from typing import Literal

from ...sizes import GIB, MIB
from .. import procfs
from ..cgroup import Cgroup

Obstacle = Literal["near-limit", "long-pause", "seccomp"]

LONGEST_PAUSE = 0.25
_PAUSE_FOR_A_GIB = 0.015
_PAUSE_FOR_A_GIB_OF_ROWS = 0.4
_KEPT_FREE = 0.1
"""Of a cgroup's limit."""
_TABLES_RESERVED = 3 * GIB
"""Address space, which matters only where the kernel refuses to overcommit."""


def allowance(status: dict[str, str]) -> int:
    """For the copy's tables: they take 16 bytes for each object, of 32 or more. It changes in steps."""
    step = 16 * MIB
    return min(procfs.size(status, "RssAnon") // 2 // step * step + step, 512 * MIB)


def need(status: dict[str, str]) -> int:
    """A large server writes only part of its memory in a few seconds. If it writes more, the look is called off."""
    anonymous = procfs.size(status, "RssAnon")
    return min(anonymous, max(anonymous // 4, GIB)) + allowance(status) + procfs.size(status, "VmPTE")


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


def pauses_too_long(pid: int, status: dict[str, str], image: Path) -> bool:
    """The pause is the kernel's copying of page tables, of which huge pages need few, and a pass over the rows."""
    for_rows = 0.0
    with contextlib.suppress(OSError):
        for_rows = min(image.stat().st_size, procfs.size(status, "RssFile")) / GIB * _PAUSE_FOR_A_GIB_OF_ROWS
    most_bytes = (LONGEST_PAUSE - for_rows) / _PAUSE_FOR_A_GIB * GIB
    anonymous = procfs.size(status, "RssAnon")
    if anonymous <= most_bytes:
        return False
    return anonymous - procfs.size(procfs.fields(f"/proc/{pid}/smaps_rollup"), "AnonHugePages") > most_bytes


def seccomp_filters(status: dict[str, str]) -> int:
    """Before Linux 5.9 the kernel tells only whether there are any."""
    return int(status.get("Seccomp_filters", status.get("Seccomp", "0") != "0"))


def obstacle(status: dict[str, str], free: float, usual_filters: int) -> Obstacle | None:
    """A filter that a server has put on itself may kill it for making a process."""
    if seccomp_filters(status) > usual_filters:
        return "seccomp"
    return "near-limit" if need(status) > free or _would_overcommit(status) else None
