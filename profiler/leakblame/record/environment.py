"""The environment that puts the shim into a command and its descendants."""

import contextlib
import os
import stat
import zlib
from pathlib import Path

from ..errors import LeakblameError
from ..linux import procfs
from ..linux.cgroup import Cgroup
from .heap_walks.task_slots import TaskSlots

SHIM = Path(__file__).resolve().parents[1] / "libleakblame.so"
HTTP_SHIM = SHIM.parent / "mark-http" / SHIM.name
_CONTROLLED, _WALKS, _CONFINED, _KILLED_WHOLE = 1, 2, 4, 8
_FILTERS_SHIFT = 8


def _fits_the_variable(path: Path) -> bool:
    """Whether the path can go into LD_PRELOAD, which cannot quote a space or a colon."""
    return not {" ", ":"} & set(str(path))


def _loads_for_everyone(path: Path) -> bool:
    """Whether all of the server's processes can preload the shim from this path.
    A server started as root often runs its workers as a user who cannot enter root's folders."""
    hidden = os.geteuid() == 0 and any(not folder.stat().st_mode & stat.S_IXOTH for folder in path.parents)
    return not hidden and _fits_the_variable(path)


def _only_we_can_change(folder: Path) -> bool:
    infos = [one.stat() for one in (folder, *folder.parents)]
    return all(info.st_uid in (0, os.geteuid()) and not info.st_mode & (stat.S_IWGRP | stat.S_IWOTH) for info in infos)


def _copy_under(base: Path, shim: Path) -> Path | None:
    """Returns a copy of the shim under `base` that everyone can load, or None if `base` is not a safe place.
    Each build has one copy. It is never removed, as a server may start children long after we have exited."""
    content = shim.read_bytes()
    copy = base / f"leakblame-{zlib.crc32(content):08x}" / shim.name
    if not _only_we_can_change(base) or os.statvfs(base).f_flag & os.ST_NOEXEC:
        return None
    copy.parent.mkdir(exist_ok=True)
    copy.parent.chmod(0o755)
    if not copy.exists() or copy.read_bytes() != content:
        partial = copy.with_name(f".{os.getpid()}")
        partial.write_bytes(content)
        partial.chmod(0o755)
        partial.replace(copy)
    return copy if _loads_for_everyone(copy) else None


def loadable_shim(marks_http: bool = False) -> Path:
    """Returns the path to preload: the installed shim, or a copy of it if some process could not load that.

    The copy is never put in the temporary folder. Once that was cleaned, anyone could put their own library at the
    path.
    """
    shim = HTTP_SHIM if marks_http else SHIM
    if not shim.exists():
        raise LeakblameError(f"{shim} is missing. Install leakblame with pip, which compiles it.")
    if _loads_for_everyone(shim):
        return shim
    for base in ("/var/cache", "/run", f"/run/user/{os.geteuid()}", os.path.expanduser("~/.cache")):
        with contextlib.suppress(OSError):
            if copy := _copy_under(Path(base).resolve(), shim):
                return copy
    if not _fits_the_variable(shim):
        raise LeakblameError(
            f"LD_PRELOAD cannot hold {shim}, and there is no safe folder for a copy. "
            "Install leakblame at a path with no space or colon."
        )
    return shim  # the shim removes itself from LD_PRELOAD for a child that could not read it


def capture_setting(
    folder: Path, interval: int, socket_name: str, controlled: bool, walks: bool = False, target: int | str = "self"
) -> str:
    """Returns the value of LEAKBLAME_CAPTURE, which tells the shim where and how to record.
    The seccomp filters that `target` has at this point are assumed to allow a heap walk."""
    seed = os.environ.get("LEAKBLAME_SEED", "")
    flags = _CONTROLLED * controlled | _WALKS * walks | procfs.seccomp_filters(procfs.status(target)) << _FILTERS_SHIFT
    if walks:
        cgroup = Cgroup.of(target)
        is_confined = (cgroup and (cgroup.limit() or cgroup.high())) or TaskSlots(target).are_few_in_the_cgroup()
        flags |= _CONFINED * bool(is_confined) | _KILLED_WHOLE * bool(cgroup and cgroup.is_killed_whole())
    return f"{interval}:{seed if seed.isdigit() else 0}:{flags}:{socket_name}:{folder.absolute()}"


def as_given() -> dict[bytes, bytes]:
    """The environment that we were started with, without what Python adds to it in the C locale."""
    entries = (entry.partition(b"=") for entry in procfs.read("/proc/self/environ").split(b"\0"))
    return {name: value for name, equals, value in entries if name and equals}


def with_shim(shim: Path, setting: str) -> dict[bytes, bytes]:
    environment = as_given()
    preloads = environment.get(b"LD_PRELOAD", b"").replace(b":", b" ").split()
    others = [path for path in preloads if not path.endswith(os.fsencode(SHIM.name))]
    environment[b"LD_PRELOAD"] = b":".join([os.fsencode(shim), *others])
    environment[b"LEAKBLAME_CAPTURE"] = os.fsencode(setting)
    return environment
