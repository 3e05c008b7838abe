"""Records a running process until told to stop, and leaves it running."""

import ctypes
import os
import signal
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from ...capture.format import folder as capture_folder
from ...capture.format.journal import Journal
from ...capture.format.layout import Notice
from ...errors import LeakblameError
from ...linux import clock, procfs
from ...sizes import MIB
from .. import control, environment
from ..file_broker import FileBroker
from ..launching import restart
from ..metrics_server import MetricsServer
from ..settings import Settings
from ..watching.process_tree import Tree
from ..watching.watcher import Watcher
from . import obstacles
from .injection import inject

_STOPPING = {signal.SIGINT, signal.SIGTERM, signal.SIGHUP}
_LEASE_SECONDS = 3
"""Attached shims stop by themselves this long after the recorder last renewed their lease, as when it is killed."""
_CUPTI, SMALL_HEAP = 1, 2
_LARGEST_COUNTED_HEAP = 128 * MIB
"""The shim asks glibc for its totals only in a heap smaller than this. glibc locks the heap while it counts, which
would pause a large process for too long."""
_YOUNGEST = 0.3
"""The seconds that a new process must have run before we attach to it. Most new processes are about to exec or exit."""
_NEW_NETWORK = 0x40000000


@dataclass
class Request:
    pid: int
    settings: Settings
    duration: float | None
    tree: bool
    watch_only: bool
    cupti: bool
    load: Callable[[int, str, int], None] = inject
    """Puts the shim into a process, given its PID, the setting and the options."""


class _Session:
    def __init__(self, request: Request, metrics_server: MetricsServer | None) -> None:
        self.request, pid, folder = request, request.pid, request.settings.folder
        self.journal = Journal(folder, control.journal_room(request.settings))
        self.control = control.Control(request.settings)
        self.journal.write("launched", pid=pid, root=procfs.root_of(pid))
        tree = Tree(pid, with_root=True, descendants=request.tree)
        self.watcher = Watcher(request.settings, self.journal, tree, self.control, metrics_server, pid)
        children = [] if request.tree else self.watcher.tree.children()
        if left_out := [child for child in children if child != os.getpid()]:
            self.journal.write("left-out", pids=left_out[:100])
        self.file_brokers: dict[str, FileBroker] = {}
        self.programs: dict[int, tuple[bytes, float]] = {}
        """For each PID, its auxiliary vector, which changes at an exec, and when that vector was first seen."""
        self.attached: set[int] = set()
        self.over = threading.Event()

    def renew_lease(self) -> None:
        while not self.over.is_set():
            self.control.lease(_LEASE_SECONDS)
            self.over.wait(0.5)
        self.control.lease(0)

    def _file_broker(self, pid: int) -> FileBroker:
        """Returns the file broker for the process's network namespace, and starts one if there is none.
        An abstract socket can be reached only from its own network namespace."""

        def make() -> FileBroker:
            if network != os.readlink("/proc/self/ns/net"):
                with open(f"/proc/{pid}/ns/net") as namespace:
                    if ctypes.CDLL(None).setns(namespace.fileno(), _NEW_NETWORK):
                        raise LeakblameError(
                            f"cannot attach to {pid}: it is in another network namespace, and entering that takes "
                            "CAP_SYS_ADMIN. Run as root on the host, or in Docker add --network container:NAME."
                        )
            file_broker = FileBroker(lambda peer: peer in self.attached)
            file_broker.serve_files(self.request.settings.folder, self.control)
            return file_broker

        network = os.readlink(f"/proc/{pid}/ns/net")
        if network not in self.file_brokers:
            with ThreadPoolExecutor(1) as thread:
                self.file_brokers[network] = thread.submit(make).result()
            self.file_brokers[network].start()
        return self.file_brokers[network]

    def attach(self, pid: int) -> None:
        request = self.request
        self.programs[pid] = procfs.read(f"/proc/{pid}/auxv"), float("inf")
        # In another mount namespace our path would lead to another folder, so the file broker opens every file.
        folder = Path("/dev/null") if procfs.root_of(pid) else request.settings.folder
        setting = environment.capture_setting(
            folder, request.settings.interval, self._file_broker(pid).name, True, request.settings.walks, pid
        )
        small = procfs.size(procfs.status(pid), "RssAnon") < _LARGEST_COUNTED_HEAP
        self.attached.add(pid)
        self.control.lease(_LEASE_SECONDS)
        request.load(pid, setting, _CUPTI * request.cupti | SMALL_HEAP * small)
        if b"/libcuda.so" in procfs.read(f"/proc/{pid}/maps") and not request.cupti:
            text = (
                "CUDA had started before the attach, so only calls into a shared runtime, NVML's figures and "
                "PyTorch's tensors are seen. Add --cupti for the rest."
            )
            self.journal.write("warning", text=text)

    def attach_newcomers(self) -> None:
        """Attaches to each new process in the tree, once it has run for a moment.
        A process that has called exec counts as new."""
        now, living = time.monotonic(), self.watcher.living()
        self.programs = {pid: self.programs[pid] for pid in living if pid in self.programs}
        for pid in living:
            program = procfs.read(f"/proc/{pid}/auxv")
            if pid not in self.programs or self.programs[pid][0] != program:
                self.programs[pid] = program, now
            if (
                program
                and now - self.programs[pid][1] >= _YOUNGEST
                and not procfs.descends_from(pid, os.getpid())
                and pid != os.getpid()
            ):
                try:
                    self.attach(pid)
                except (LeakblameError, OSError) as error:
                    if procfs.read(f"/proc/{pid}/maps"):
                        self.journal.write("warning", text=f"Only watched: {error}")

    def await_files(self, is_done: Callable[[int], bool], seconds: float) -> bool:
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline:
            self.watcher.images.refresh()
            if all(is_done(pid) or not procfs.read(f"/proc/{pid}/auxv") for pid in self.attached):
                return True
            time.sleep(0.01)
        return False

    def _is_hooked(self, pid: int) -> bool:
        header = self.watcher.images.header(pid)
        return header is not None and bool(header.notices & Notice.HOOKED)

    def start(self) -> None:
        pid = self.request.pid
        self.attach(pid)
        if not self.await_files(lambda pid: self.watcher.images.header(pid) is not None, 10):
            raise LeakblameError(
                f"the shim is in {pid}, but could not open the capture. Check the free space and descriptors."
            )
        self.await_files(self._is_hooked, 5)  # traffic that is sent once we say "recording" must be recorded
        self.programs |= {
            other: (procfs.read(f"/proc/{other}/auxv"), 0) for other in self.watcher.living() if other != pid
        }

    def record(self) -> None:
        end = time.monotonic() + (float("inf") if self.request.duration is None else self.request.duration)
        while self.watcher.living() and (left := end - time.monotonic()) > 0:
            if not self.request.watch_only:
                self.attach_newcomers()
            info = signal.sigtimedwait(_STOPPING, min(self.watcher.run_due_jobs(), left, 0.25))
            # After a SIGSTOP, Python may return a signal that nobody sent.
            if info and info.si_signo in _STOPPING:
                break
        if self.watcher.living():
            self.journal.write("stopping", signal=0, arrived=clock.now())
            self.watcher.walk_before_shutdown()
        self.watcher.await_walks()

    def has_detached(self, pid: int) -> bool:
        """Whether the process has unmapped its capture file, which is the last thing that a detaching shim does."""
        path = self.watcher.images.path(pid)
        return not path or f"/{path.name}".encode() not in procfs.read(f"/proc/{pid}/maps")


def attach(request: Request, tell: Callable[[str], None]) -> None:
    (obstacles.check_target if request.load is inject and not request.watch_only else obstacles.check_exists)(
        request.pid
    )
    if request.watch_only and not procfs.read(f"/proc/{request.pid}/maps"):
        raise LeakblameError(
            f"cannot watch {request.pid}: its /proc files are closed to us. Run as its user, or as root."
        )
    existed = request.settings.folder.exists()
    metrics_server = MetricsServer(request.settings.listen, {}) if request.settings.listen else None
    if metrics_server:
        metrics_server.bind()
    with restart.beginning(request.settings, "attach", clock.now()):
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, _STOPPING)
        session = _Session(request, metrics_server)
    if metrics_server:
        metrics_server.start()
    renewer = threading.Thread(target=session.renew_lease)
    renewer.start()
    try:
        if not request.watch_only:
            try:
                session.start()
            except (LeakblameError, PermissionError) as error:
                capture_folder.discard(request.settings.folder, keep_folder=existed)
                raise error if isinstance(error, LeakblameError) else obstacles.refusal(request.pid) from None
        until = "Ctrl-C" if request.duration is None else f"{request.duration:g} s have passed, or Ctrl-C"
        doing = "Watching" if request.watch_only else "Recording"
        tell(f"{doing} {request.pid} into {request.settings.folder} until {until}.")
        session.record()
    finally:
        session.over.set()
        renewer.join()
    if not session.await_files(session.has_detached, 5):
        session.journal.write("warning", text="A process had not detached after 5 s. It will when it next runs.")
    session.watcher.finish()
    while signal.sigtimedwait(_STOPPING, 0):
        pass
    signal.pthread_sigmask(signal.SIG_SETMASK, mask)
