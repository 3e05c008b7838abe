"""Checks which of leakblame's features work on this host, by trying each one."""

import os
import platform
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

from ..capture.format import header
from ..capture.format.folder import PROCESSES
from ..capture.format.layout import Kind
from ..errors import LeakblameError
from ..linux import procfs
from ..linux.cgroup import Cgroup
from ..sizes import MIB, format_size
from .attaching import obstacles
from .shared_memory import segment_users
from .watching import gpu, resident_pages, stuck_requests


class Check(NamedTuple):
    name: str
    works: bool
    detail: str


def _recording() -> list[Check]:
    with tempfile.TemporaryDirectory() as scratch:
        command = [
            "-m",
            "leakblame",
            "run",
            "--exact",
            "--no-report",
            "-o",
            scratch,
            "--",
            sys.executable,
            "-c",
            "[*range(999)]",
        ]
        done = subprocess.run([sys.executable, *command], capture_output=True, text=True)
        found = next((header.parse(path.read_bytes()) for path in Path(scratch, PROCESSES).glob("*.lb")), None)
    if not found:
        cause = done.stderr.strip().rpartition("\n")[2] or "the shim did not load"
        return [Check("run", False, f"{cause} Reinstall with pip on this host, which needs glibc 2.28 or later.")]
    sees_python = bool(found.allocated[Kind.PYTHON])
    version = f"Python {platform.python_version()}"
    return [
        Check("run", True, f"the shim loads and records, over {' '.join(platform.libc_ver())}"),
        Check(
            "Python frames",
            sees_python,
            version if sees_python else f"not in {version}. Use CPython 3.9–3.15 with the GIL.",
        ),
    ]


def _cgroup() -> Check:
    if not (cgroup := Cgroup.of()):
        return Check(
            "memory limits", False, "no memory cgroup is readable, so OOM kills are unseen. Mount /sys/fs/cgroup."
        )
    bounds = {"limit": cgroup.limit(), "throttled (memory.high) at": cgroup.high()}
    described = ", ".join(f"{name} {format_size(size)}" for name, size in bounds.items() if size)
    return Check("memory limits", True, f"cgroup v{cgroup.version}, {described or 'no limit'}")


def _ledger() -> Check:
    if not procfs.size(procfs.status("self"), "RssAnon"):
        return Check("ledger", False, "/proc/PID/status gives no resident size here, so no process is measured.")
    if resident_pages.measure(os.getpid(), "/nowhere") is None:
        return Check("ledger", False, "/proc/PID/smaps is unreadable. Mount /proc.")
    if not os.path.exists("/proc/self/pagemap"):
        return Check("ledger", True, "smaps is readable. With no pagemap, as under gVisor, the parts are rougher.")
    return Check("ledger", True, "smaps is readable")


def _shared_memory() -> Check:
    if not os.path.isdir(segment_users.SHM):
        return Check("shared memory", False, f"{segment_users.SHM} is missing. Mount a tmpfs there.")
    info = os.statvfs(segment_users.SHM)
    size, free = info.f_blocks * info.f_frsize, info.f_bavail * info.f_frsize
    fine = size > 64 * MIB and free > size / 10
    fix = ". See `leakblame shm`, or enlarge it (Docker: --shm-size)."
    return Check(
        "shared memory",
        fine,
        f"{format_size(free)} free of {format_size(size)} in {segment_users.SHM}{fix * (not fine)}",
    )


def _attaching() -> Check:
    """Checks whether we may ptrace a process that is not our descendant, as an attach has to."""
    try:
        obstacles.check_host()
    except LeakblameError as error:
        return Check("attach", False, str(error))
    return Check("attach", True, "ptrace is allowed")


def run_checks() -> list[Check]:
    """Runs every check. The first is whether `run` records at all."""
    spy, devices = stuck_requests.find_py_spy(), gpu.GpuWatch().devices
    return [
        *_recording(),
        _ledger(),
        _cgroup(),
        _shared_memory(),
        _attaching(),
        Check(
            "stuck requests", bool(spy), "py-spy is installed" if spy else "py-spy is missing. Run: pip install py-spy"
        ),
        Check(
            "GPU figures",
            bool(devices),
            f"NVML sees {len(devices)}" if devices else "NVML finds no GPU. In Docker, add --gpus all.",
        ),
    ]
