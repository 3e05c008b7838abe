"""Readers for /proc. A process may end at any moment, so each returns None or an empty value if it is gone."""

import contextlib
import os
import re
from typing import NamedTuple

from . import clock

_FORKED_WITHOUT_EXEC = 0x40


class Stat(NamedTuple):
    name: str
    state: str
    ppid: int
    group: int
    threads: int
    start_ticks: int
    wait_status: int
    """How the process ended, if it is a zombie."""
    cpu_ticks: int
    exit_signal: int
    is_forked: bool
    """Whether it was forked and has not called exec, so that it may share pages with its parent."""


def read(path: str) -> bytes:
    try:
        with open(path, "rb", buffering=0) as file:
            return file.readall()
    except OSError:
        return b""


def list_folder(path: str) -> list[str]:
    try:
        return os.listdir(path)
    except OSError:
        return []


def count_descriptors(pid: int) -> int:
    """From Linux 6.2 the count is the folder's size. Listing the folder is slower, and on newer kernels holds each file
    for an instant, even if the process closes it."""
    try:
        return os.stat(f"/proc/{pid}/fd").st_size or len(os.listdir(f"/proc/{pid}/fd"))
    except OSError:
        return 0


def pids() -> set[int]:
    return {int(name) for name in os.listdir("/proc") if name.isdigit()}


def stat(pid: int) -> Stat | None:
    name, _, rest = read(f"/proc/{pid}/stat").rpartition(b") ")
    fields = rest.split()
    if len(fields) < 50:
        return None
    ppid, group, flags, threads, exit_signal, status = (int(fields[at]) for at in (1, 2, 6, 17, 35, 49))
    started, cpu = clock.start_ticks(int(fields[19])), int(fields[11]) + int(fields[12])
    numbers, is_forked = (ppid, group, threads, started, status, cpu, exit_signal), bool(flags & _FORKED_WITHOUT_EXEC)
    return Stat(name.partition(b"(")[2].decode(errors="replace"), fields[0].decode(), *numbers, is_forked)


def title(pid: int, name: str) -> str | None:
    """The title that the process gave itself, such as `VLLM::EngineCore` or `gunicorn: worker`, or an empty string.

    The title must start with `name`. Only the role is kept, because the rest may hold a client's name or a query.
    Returns None while the command line is empty, as it is in the middle of an exec, when the name has already changed.
    """
    first = read(f"/proc/{pid}/cmdline").partition(b"\0")[0].decode(errors="replace")
    if not first:
        return None
    found = re.match(r"[\w.-]+(::[\w.:]+|: (master|worker|cache \w+))", first, re.ASCII)
    return found[0][:60] if found and first.startswith(name) else ""


def fields(path: str) -> dict[str, str]:
    lines = read(path).decode(errors="replace").splitlines()
    return {name: value.strip() for name, _, value in (line.partition(":") for line in lines)}


def status(pid: int | str) -> dict[str, str]:
    found = fields(f"/proc/{pid}/status")
    if "VmRSS" in found:
        found.setdefault("RssAnon", found["VmRSS"])  # gVisor gives only the total
    return found


def size(fields: dict[str, str], name: str) -> int:
    """Converts a field such as `VmRSS: 12 kB` to bytes. A missing field, as in a zombie's status, counts as 0."""
    return int(fields.get(name, "0").split()[0]) << 10


def seccomp_filters(status: dict[str, str]) -> int:
    """How many seccomp filters the process has. Before Linux 5.9 the kernel tells only whether there are any."""
    return int(status.get("Seccomp_filters", status.get("Seccomp", "0") != "0"))


def descends_from(pid: int, ancestor: int) -> bool:
    while pid > 1 and (found := stat(pid)):
        pid = found.ppid
        if pid == ancestor:
            return True
    return False


def memory_filesystems(pid: int) -> dict[int, str]:
    """The process's tmpfs mounts, as a mount point for each device number. One that shows the whole of it is
    preferred."""
    mounts = [line.split() for line in read(f"/proc/{pid}/mountinfo").splitlines() if b" - tmpfs " in line]
    return {
        os.makedev(*map(int, device.split(b":"))): os.fsdecode(
            re.sub(rb"\\([0-7]{3})", lambda escape: bytes([int(escape[1], 8)]), point)
        )
        for _, _, device, _, point, *_ in sorted(mounts, key=lambda mount: -len(mount[3]))
    }


def machine_bytes() -> int:
    """The machine's memory, with its swap."""
    found = fields("/proc/meminfo")
    return size(found, "MemTotal") + size(found, "SwapTotal")


def root_of(pid: int) -> str:
    """The prefix to put before the process's paths to open them from here.
    It is empty unless the process has another mount namespace or root."""
    with contextlib.suppress(OSError):
        if all(os.path.samefile(f"/proc/{pid}/{name}", f"/proc/self/{name}") for name in ("ns/mnt", "root")):
            return ""
    return f"/proc/{pid}/root"
