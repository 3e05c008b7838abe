"""Why a process cannot be attached to, and what to do about it."""

import os
import platform
import re

from ...errors import LeakblameError
from ...linux import procfs
from .. import unsupported_programs

_CAP_SYS_PTRACE = 19
_RECORDED = re.compile(rb"/libleakblame\.so| rw-s .*/processes/\d+-\d+\.lb")
_OTHERWISE = "`--watch-only` and `leakblame run` work without."
_GRANT = "In Docker add --cap-add SYS_PTRACE; on a host, run as root."


def _may_trace_anyone() -> bool:
    return bool(int(procfs.status("self").get("CapEff", "0"), 16) >> _CAP_SYS_PTRACE & 1)


def _yama() -> int:
    return int(procfs.read("/proc/sys/kernel/yama/ptrace_scope") or 0)


def _host_obstacle(yama: int, capable: bool) -> str | None:
    if platform.machine() != "x86_64":
        return "attaching is built for x86-64 only."
    if yama >= 3:
        return "Yama forbids all ptrace (kernel.yama.ptrace_scope is 3), which only a reboot undoes."
    if yama and not capable:
        return f"Yama (kernel.yama.ptrace_scope is {yama}) allows ptrace only with CAP_SYS_PTRACE. {_GRANT}"
    return None


def check_host() -> None:
    if obstacle := _host_obstacle(_yama(), _may_trace_anyone()):
        raise LeakblameError(f"{obstacle} {_OTHERWISE}")


def explain_refusal(status: dict[str, str], yama: int, capable: bool) -> str:
    if tracer := int(status.get("TracerPid", 0)):
        return f"it is already traced by {procfs.status(tracer).get('Name', 'process')} ({tracer}). Stop that first."
    users = set(status.get("Uid", "").split()[:3])
    if not capable and users != {str(os.getuid())}:
        return f"it runs as another user ({min(users)}), and we lack CAP_SYS_PTRACE. {_GRANT}"
    if obstacle := _host_obstacle(yama, capable):
        return obstacle
    if not capable:
        return f"we lack the capability CAP_SYS_PTRACE, which is needed for this process. {_GRANT}"
    return (
        "a seccomp filter or a security module (AppArmor, SELinux) forbids ptrace. Allow it in the container's profile."
    )


def refusal(pid: int) -> LeakblameError:
    cause = explain_refusal(procfs.status(pid), _yama(), _may_trace_anyone())
    return LeakblameError(f"cannot attach to {pid}: {cause} {_OTHERWISE}")


def check_exists(pid: int) -> None:
    found, status = procfs.stat(pid), procfs.status(pid)
    if not found or not status:
        raise LeakblameError(f"cannot attach to {pid}: there is no such process. Check the PID with ps.")
    if found.state == "Z" and found.threads == 1:
        raise LeakblameError(
            f"cannot attach to {pid}: it is a zombie, and has no memory left. Its parent is {found.ppid}."
        )
    if status["Tgid"] != str(pid):
        raise LeakblameError(f"cannot attach to {pid}: it is a thread. Give its process, {status['Tgid']}.")
    if pid == os.getpid():
        raise LeakblameError(f"cannot attach to {pid}: that is leakblame itself.")


def is_recorded(maps: bytes) -> bool:
    """Whether a process with this /proc/PID/maps is being recorded.

    The attach shim stays loaded after a detach, so for that shim the sign is that its capture file is still mapped.
    """
    return bool(_RECORDED.search(maps))


def _would_be_killed(status: dict[str, str]) -> bool:
    return status.get("Seccomp") == "1" or "shstk" in status.get("x86_Thread_features", "")


def can_lend_a_thread(pid: int) -> bool:
    status = procfs.status(pid)
    return platform.machine() == "x86_64" and status.get("State", "T")[0] not in "Tt" and not _would_be_killed(status)


def check_target(pid: int) -> None:
    check_exists(pid)
    status, maps = procfs.status(pid), procfs.read(f"/proc/{pid}/maps")
    closed = not maps or not procfs.read(f"/proc/{pid}/auxv") or not os.access(f"/proc/{pid}/exe", os.R_OK)
    if closed or status.get("TracerPid", "0") != "0" or platform.machine() != "x86_64":
        raise refusal(pid)
    if is_recorded(maps):
        cause = "it is already being recorded. Run `leakblame report` on that capture, which works while it records."
    elif unsupported_programs.is_static(f"/proc/{pid}/exe"):
        cause = "it is statically linked, so there is no loader to put the shim in. Use --watch-only."
    elif status["State"].startswith("T"):
        cause = f"it is stopped. Continue it first, with kill -CONT {pid}."
    elif _would_be_killed(status):
        cause = f"strict seccomp or a shadow stack would kill it for the calls that attaching makes. {_OTHERWISE}"
    else:
        return
    raise LeakblameError(f"cannot attach to {pid}: {cause}")
