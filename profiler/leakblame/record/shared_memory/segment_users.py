"""Shared memory segments, and the processes that have them open or mapped."""

import contextlib
import os
import re
import stat
from collections.abc import Iterator
from dataclasses import dataclass, field

from ...linux import procfs

SHM = "/dev/shm"
SYSTEM_V = 0
"""Stands in for the device number in a System V segment's key. The segment's ID stands in for the inode."""

Key = tuple[int, int]

_MAPPED = re.compile(rb"^([0-9a-f]+)-([0-9a-f]+) \S+ ([0-9a-f]+) ([0-9a-f]+):([0-9a-f]+) (\d+) +(/.*)$", re.MULTILINE)
_DELETED = " (deleted)"


@dataclass(slots=True)
class Segment:
    name: str
    size: int
    bytes: int
    """The bytes that are in memory: a sparse segment has less than its size."""
    linked: bool
    changed: float = 0.0
    holders: list[int] = field(default_factory=list)


def _from_stat(name: str, info: os.stat_result) -> Segment:
    changed = max(info.st_mtime, info.st_ctime)
    return Segment(name.removesuffix(_DELETED), info.st_size, info.st_blocks * 512, info.st_nlink > 0, changed)


def named(folder: str) -> Iterator[tuple[Key, Segment]]:
    """Yields the key and segment of each regular file under `folder`.
    Links are not followed, and other mounts are not entered."""
    with contextlib.suppress(OSError):
        device = os.stat(folder).st_dev
        for entry in os.scandir(folder):
            with contextlib.suppress(OSError):
                info = entry.stat(follow_symlinks=False)
                if stat.S_ISREG(info.st_mode):
                    yield (info.st_dev, info.st_ino), _from_stat(entry.path, info)
                elif stat.S_ISDIR(info.st_mode) and info.st_dev == device and entry.path.count("/") < 32:
                    yield from named(entry.path)


def system_v() -> Iterator[tuple[Key, Segment]]:
    for line in procfs.read("/proc/sysvipc/shm").splitlines()[1:]:
        fields = line.split()
        removed = int(fields[2], 8) & 0o1000
        segment = Segment(f"System V {int(fields[1])}", int(fields[3]), int(fields[14]), not removed, int(fields[13]))
        yield (SYSTEM_V, int(fields[1])), segment


def open_files(pid: int) -> Iterator[tuple[str, str]]:
    """Yields the /proc path of each descriptor, and the path of its file. May raise PermissionError."""
    with contextlib.suppress(FileNotFoundError, ProcessLookupError):
        for name in os.listdir(f"/proc/{pid}/fd"):
            with contextlib.suppress(FileNotFoundError):
                if (target := os.readlink(f"/proc/{pid}/fd/{name}")).startswith("/"):
                    yield f"/proc/{pid}/fd/{name}", target


def held_by(pid: int, prefixes: tuple[str, ...]) -> dict[Key, Segment]:
    """The segments that the process has open or mapped, at paths that start with one of `prefixes`.
    Raises PermissionError for a process that we may not inspect."""
    held: dict[Key, Segment] = {}
    for link, target in open_files(pid):
        if target.startswith(prefixes):
            with contextlib.suppress(FileNotFoundError, ProcessLookupError):
                info = os.stat(link)
                if stat.S_ISREG(info.st_mode):
                    held[info.st_dev, info.st_ino] = _from_stat(target, info)
    with contextlib.suppress(FileNotFoundError, ProcessLookupError), open(f"/proc/{pid}/maps", "rb") as file:
        wanted = tuple(b" " + os.fsencode(prefix) for prefix in prefixes)
        while lines := file.readlines(1 << 18):
            block = b"".join(lines)
            if any(prefix in block for prefix in wanted):
                _add_mapped(pid, block, prefixes, held)
    return held


def _add_mapped(pid: int, lines: bytes, prefixes: tuple[str, ...], held: dict[Key, Segment]) -> None:
    for start, end, offset, major, minor, inode, raw in _MAPPED.findall(lines):
        path = os.fsdecode(raw)
        if not path.startswith(prefixes):
            continue
        key = SYSTEM_V if path.startswith("/SYSV") else os.makedev(int(major, 16), int(minor, 16)), int(inode)
        if key in held and held[key].changed:
            continue
        try:
            held[key] = _from_stat(path, os.stat(f"/proc/{pid}/map_files/{int(start, 16):x}-{int(end, 16):x}"))
        except OSError:  # this needs CAP_SYS_ADMIN; without it, take the end of the mapped part as the size
            reach = max(int(offset, 16) + int(end, 16) - int(start, 16), held[key].size if key in held else 0)
            held[key] = Segment(path.removesuffix(_DELETED), reach, reach, not path.endswith(_DELETED))
