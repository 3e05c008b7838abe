"""What the kernel charges to a process's cgroup, and the limits there, under v1 or v2."""

import contextlib
import os
import re
from pathlib import Path

from . import procfs

_UNLIMITED = 1 << 60


def _unescape(field: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda match: chr(int(match[1], 8)), field)


def _table(path: Path) -> dict[str, int]:
    lines = (line.split() for line in procfs.read(str(path)).decode().splitlines())
    return {fields[0]: int(fields[1]) for fields in lines if len(fields) == 2 and fields[1].isdigit()}


def _number(path: Path) -> int | None:
    text = procfs.read(str(path)).strip()
    return int(text) if text.isdigit() and int(text) < _UNLIMITED else None


def _mounts(mountinfo: str, version: int, controller: str) -> list[tuple[str, str]]:
    """Lists the controller's mounts, each as the cgroup at the root of the mount and the mount point."""
    found = []
    for line in procfs.read(mountinfo).decode(errors="replace").splitlines():
        fields, _, filesystem = line.partition(" - ")
        kind, *_, options = filesystem.split()
        if kind == "cgroup2" if version == 2 else kind == "cgroup" and controller in options.split(","):
            inner, point = map(_unescape, fields.split()[3:5])
            found.append((inner, point))
    return found


def _held_open(folder: Path) -> Path:
    """Opens `folder` and returns a /proc/self/fd path to it.

    A path through /proc/PID/root stops working when that process is killed, and this one does not.
    """
    with contextlib.suppress(OSError):
        return Path(f"/proc/self/fd/{os.open(folder, os.O_PATH | os.O_DIRECTORY)}")
    return folder


class Cgroup:
    def __init__(self, version: int, folder: Path, mount: Path) -> None:
        self.version, self.folder = version, folder
        self._ancestry = [path for path in (folder, *folder.parents) if path.is_relative_to(mount)]

    @classmethod
    def of(cls, pid: int | str = "self", root: Path = Path("/"), controller: str = "memory") -> "Cgroup | None":
        """Returns the process's cgroup for a controller, or None if none can be read.

        `root` is where /proc and /sys are found. A sidecar container does not have the target's cgroup mounted, so the
        target's own mounts are tried too.
        """
        lines = procfs.read(f"{root}/proc/{pid}/cgroup").decode(errors="replace").splitlines()
        entries = (fields for line in lines if len(fields := line.split(":", 2)) == 3)
        paths = {name: path for _, names, path in entries for name in names.split(",")}
        version = 1 if controller in paths else 2
        path = Path(paths.get(controller) or paths.get("", "/"))
        for viewer, files in (("self", root), (pid, root / f"proc/{pid}/root")):
            for inner, point in _mounts(f"{root}/proc/{viewer}/mountinfo", version, controller):
                if path.is_relative_to(inner) and ".." not in (below := path.relative_to(inner)).parts:
                    mount = files / point.lstrip("/")
                    if cls(version, mount / below, mount)._is_there(controller):
                        mount = mount if files == root else _held_open(mount)
                        return cls(version, mount / below, mount)
        return None

    def _is_there(self, controller: str) -> bool:
        return self.use() is not None if controller == "memory" else os.path.exists(self.folder / "cgroup.procs")

    def is_killed_whole(self) -> bool:
        """Whether memory.oom.group is set, so that an OOM kill of one process here kills them all.
        Kubernetes sets it from version 1.28."""
        return any(_number(path / "memory.oom.group") for path in self._ancestry)

    def task_limits(self) -> list[tuple[int, int]]:
        """Lists the pids.max of this cgroup and its ancestors, each with the peak (or else current) number of tasks."""
        limits = ((path, _number(path / "pids.max")) for path in self._ancestry)
        return [
            (limit, _number(path / "pids.peak") or _number(path / "pids.current") or 0)
            for path, limit in limits
            if limit is not None
        ]

    def use(self) -> int | None:
        return _number(self.folder / ("memory.current" if self.version == 2 else "memory.usage_in_bytes"))

    def limit(self) -> int | None:
        """The lowest memory limit of this cgroup and its ancestors, or None.
        A pod's limit applies to its containers."""
        if self.version == 2:
            return min(filter(None, (_number(path / "memory.max") for path in self._ancestry)), default=None)
        limit = _table(self.folder / "memory.stat").get("hierarchical_memory_limit", _UNLIMITED)
        return limit if limit < _UNLIMITED else _number(self.folder / "memory.limit_in_bytes")

    def high(self) -> int | None:
        """The lowest memory.high of this cgroup and its ancestors, or None.
        Above it the kernel reclaims memory and throttles the processes, but kills none."""
        return min(filter(None, (_number(path / "memory.high") for path in self._ancestry)), default=None)

    def _events(self, name: str) -> int | None:
        """Counts a memory event at this cgroup's limit and at its ancestors' limits, but not at its siblings'. Returns
        None under cgroup v1, which does not count these events."""
        if self.version == 1:
            return None
        above = sum(_table(path / "memory.events.local").get(name, 0) for path in self._ancestry[1:])
        return _table(self.folder / "memory.events").get(name, 0) + above

    def oom_kills(self) -> int:
        """How many of the cgroup's processes have been OOM-killed, whether the cgroup or the host ran out."""
        return _table(self.folder / ("memory.events" if self.version == 2 else "memory.oom_control")).get("oom_kill", 0)

    def pids(self) -> set[int]:
        """The PIDs in this cgroup and those below it. 0 stands for processes of another PID namespace."""
        lists = (procfs.read(str(path)) for path in self.folder.rglob("cgroup.procs"))
        return {int(pid) for listed in lists for pid in listed.split()}

    def figures(self) -> dict[str, int | None]:
        stat = _table(self.folder / "memory.stat")
        if self.version == 2:
            cached, shared = stat.get("file", 0), stat.get("shmem", 0)
            older = sum(stat.get(name, 0) for name in ("kernel_stack", "pagetables", "percpu", "slab", "vmalloc"))
            kernel = stat.get("kernel", older) + stat.get("sock", 0)
        else:
            cached, shared = stat.get("total_cache", 0), stat.get("total_shmem", 0)
            kernel = _number(self.folder / "memory.kmem.usage_in_bytes") or 0
        return {
            "limit": self.limit(),
            "use": self.use(),
            "peak": _number(self.folder / ("memory.peak" if self.version == 2 else "memory.max_usage_in_bytes")),
            "page_cache": cached - shared,
            "shared": shared,
            "kernel": kernel,
            "oom_kills": self.oom_kills(),
            "ooms": self._events("oom"),
            "high": self.high(),
            "throttles": self._events("high"),
        }
