"""`leakblame holders`: asks each process of a live recording for a heap walk now, one at a time."""

import time
from collections.abc import Iterator
from pathlib import Path

from ...capture.format import folder as capture_folder
from ...capture.format.header import Header
from ...capture.format.layout import Notice
from ...errors import LeakblameError
from ...linux import clock, procfs
from ...linux.cgroup import Cgroup
from ..attaching import injection
from ..watching.process_files import Images
from . import safety
from .channel import Channel
from .schedule import POLL
from .task_slots import TaskSlots

_BY_ITSELF = 0.5
"""The seconds that a process is given to begin its heap walk before we wake it through ptrace."""
_ONCE_WOKEN = 5
"""The further seconds that it is given before it is reported as idle."""


def _living(folder: Path) -> dict[int, tuple[Path, Header]]:
    images, found = Images(folder), {}
    images.refresh()
    for pid in images.pids():
        path, header, stat = images.path(pid), images.header(pid), procfs.stat(pid)
        if path and header and stat and clock.is_same_start(stat.start_ticks, header.start_ticks) and stat.state != "Z":
            found[pid] = path, header
    return {pid: one for pid, one in found.items() if not one[1].detached}


def _begins(channel: Channel, seconds: float) -> bool:
    deadline = time.monotonic() + seconds
    while channel.is_waiting() and time.monotonic() < deadline:
        time.sleep(POLL)
    return not channel.is_waiting()


def _await_end(channel: Channel, cgroup: Cgroup | None) -> None:
    while channel.is_walking():
        if safety.free_bytes(cgroup) < 0:
            channel.call_off()
        time.sleep(POLL)


def walk(pid: int, channel: Channel, recorder: int | None) -> str | None:
    """Asks one process for a heap walk and waits until it ends. Returns the reason if none was made.

    `recorder` is the recorder's PID under `run`, and None under `attach`. Under `run` the shim has no thread of its
    own, so an idle process has to be woken.
    """
    cgroup = Cgroup.of(pid)
    _await_end(channel, cgroup)
    status = procfs.status(pid)
    filters = procfs.seccomp_filters(procfs.status(recorder) if recorder else status)
    free = safety.free_bytes(cgroup)
    header = channel.header()
    subject = safety.Subject(status, header.registered if header else 0, bool(cgroup and cgroup.is_killed_whole()))
    is_pause_too_long = safety.pauses_too_long(pid, subject, channel.image)
    if obstacle := safety.first_obstacle(pid, subject, is_pause_too_long, free, filters, TaskSlots(pid)):
        return obstacle
    channel.ask(safety.room(status, free - safety.need(subject)))
    try:
        if not _begins(channel, _BY_ITSELF) and recorder:
            injection.wake(pid)
        has_begun = _begins(channel, _ONCE_WOKEN)
    finally:
        channel.take_back()
    _await_end(channel, cgroup)
    header = channel.header()
    if not has_begun:
        return "idle"
    return header.walks.refusal if header else None


def walk_now(folder: Path) -> Iterator[tuple[int, str | None]]:
    """Asks each process of the recording for a heap walk in turn. Yields its PID, and the reason if it made none."""
    manifest = capture_folder.read_manifest(folder)
    living = _living(folder) if manifest.boot == capture_folder.boot_id() else {}
    if not living:
        raise LeakblameError(
            f"nothing is recording into {folder}, as seen from here. "
            "`leakblame report` shows the holders that were found while it ran."
        )
    able = {pid: path for pid, (path, header) in living.items() if header.notices & Notice.WALKS}
    if not able:
        raise LeakblameError(f"{folder} is being recorded with --no-holders. Record again without it.")
    for pid, path in able.items():
        yield pid, walk(pid, Channel(path), manifest.recorder if manifest.mode == "run" else None)
