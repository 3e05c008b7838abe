"""Borrows one of the target's threads with ptrace, and makes it load and start the shim.

The shim is passed through a memfd, so the target needs no access to any of our files or folders.
"""

import contextlib
import hashlib
import mmap
import os
import re
import signal
import struct
import time
from collections.abc import Callable, Iterator

from ...errors import LeakblameError
from ...linux import memory_file, procfs
from .. import environment
from . import obstacles
from .memory import Memory, Region
from .moment import PATIENCE, Moment
from .tracee import CallFailed, Tracee

SHIM = environment.SHIM.with_name("libleakblame-attach.so")

_STACK_BYTES = 1 << 20
"""The size of the stack that is mapped in the target for our calls."""
_TEXT_BYTES = 4096
"""The bytes at the top of that mapping that hold the calls' string arguments."""
_RED_ZONE = 128
"""The bytes below the stack pointer that a function may be using, under the x86-64 ABI."""
_MEMFD_CREATE, _CLOSE = 319, 3
_RTLD_NOW, _AS_DLOPEN = 2, 0x80000000
_LIBC = re.compile(r"/libc(\.so\.6|-[\d.]+\.so)( \(deleted\))?$")
BUSY = 1
"""What the shim returns when it is already recording.
A shim that has just detached returns it too, until its thread next runs."""
_OUTCOMES = {
    BUSY: "it is already being recorded, or is still detaching",
    2: "the shim refused its settings",
    3: "it may start no more threads",
}


class _Injection:
    def __init__(self, pid: int) -> None:
        self.pid, self.memory, self.image = pid, Memory(pid), SHIM.read_bytes()
        # The name includes a hash, because an earlier attach may have loaded another release's shim.
        self.name = f"{SHIM.stem}-{hashlib.sha256(self.image).hexdigest()[:12]}"
        self.regions = self.memory.regions()
        self.spelling = "./" * (1 + len({one.path for one in self.regions if SHIM.stem in one.path}))
        libc = next((one.start for one in self.regions if _LIBC.search(one.path) and not one.offset), None)
        if libc is None:
            raise CallFailed("it does not use glibc")
        names = ("mmap", "munmap", "syscall", "__errno_location", "dlopen", "__libc_dlopen_mode")
        self.libc = {name: address for name in names if (address := self.memory.symbol(libc, name))}
        self.entry = self._find_entry(self.regions)

    def _find_entry(self, regions: list[Region]) -> int | None:
        base = next((one.start for one in regions if self.name in one.path and not one.offset), None)
        return base and self.memory.symbol(base, "leakblame_attach")

    def _call_in_place(self, tracee: Tracee, name: str, *arguments: int) -> int:
        """Calls a libc function on the thread's own stack, and returns its result.
        The function must use next to no stack, as only 64 bytes below its return address are restored."""
        stack = (tracee.saved.rsp - _RED_ZONE - 16) // 16 * 16 + 8
        before = self.memory.read(stack - 64, 72)
        self.memory.write(stack, bytes(8))
        try:
            return tracee.call(self.libc[name], stack, *arguments)
        finally:
            self.memory.write(stack - 64, before)

    def _load(self, tracee: Tracee, stack: int, text: int) -> int:
        self.memory.write(text, self.name.encode() + b"\0")
        fd = tracee.call(self.libc["syscall"], stack, _MEMFD_CREATE, text, memory_file.CLOSE_ON_EXEC)
        if fd < 0:
            raise CallFailed("it could not create a memfd")
        try:
            with open(f"/proc/{self.pid}/fd/{fd}", "wb") as file:
                file.write(self.image)
            # The loader identifies libraries by path. The extra "./" keeps this path different from any other that was
            # loaded.
            self.memory.write(text, f"/proc/self/fd/{self.spelling}{fd}\0".encode())
            if "dlopen" in self.libc:
                handle = tracee.call(self.libc["dlopen"], stack, text, _RTLD_NOW)
            else:
                handle = tracee.call(self.libc["__libc_dlopen_mode"], stack, text, _RTLD_NOW | _AS_DLOPEN)
        finally:
            tracee.call(self.libc["syscall"], stack, _CLOSE, fd)
        # A handle is a struct link_map, which starts with the library's address.
        entry = handle and self.memory.symbol(struct.unpack("<Q", self.memory.read(handle, 8))[0], "leakblame_attach")
        if not entry:
            raise CallFailed("it could not load the shim, which needs /proc, glibc 2.28 and an executable memfd")
        return entry

    def run(self, setting: str, options: int) -> None:
        deadline = time.monotonic() + PATIENCE
        while (outcome := self._start(setting, options)) == BUSY and time.monotonic() < deadline:
            time.sleep(0.1)
            obstacles.check_target(self.pid)
        if outcome:
            raise CallFailed(_OUTCOMES[outcome])

    @contextlib.contextmanager
    def _borrowed_thread(self) -> Iterator[tuple[Tracee, int]]:
        """Yields a stopped thread, and the address of a buffer for strings. The stack for calls lies below it."""
        with Moment(self.pid, self.memory, self.regions).borrowed_thread() as tracee:
            errno_at = self._call_in_place(tracee, "__errno_location")
            errno = self.memory.read(errno_at, 4)
            # Map a new stack, because the thread's own may be a goroutine's, or small and nearly full.
            flags = mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS
            scratch = self._call_in_place(tracee, "mmap", 0, _STACK_BYTES, *flags, -1, 0)
            try:
                if scratch == -1:
                    raise CallFailed("it has no address space left")
                yield tracee, scratch + _STACK_BYTES - _TEXT_BYTES
            finally:
                self._call_in_place(tracee, "munmap", scratch, _STACK_BYTES)
                self.memory.write(errno_at, errno)

    def _start(self, setting: str, options: int) -> int:
        found = procfs.stat(self.pid)
        with self._borrowed_thread() as (tracee, text):
            self.entry = self.entry or self._load(tracee, text - 8, text)
            self.memory.write(text, os.fsencode(f"LEAKBLAME_CAPTURE={setting}\0"))
            return tracee.call(self.entry, text - 8, text, self.pid, found.ppid if found else 0, options) & 0xFF

    def wake(self) -> None:
        base = next(one.start for one in self.regions if environment.SHIM.name in one.path and not one.offset)
        if entry := self.memory.symbol(base, "leakblame_wake"):
            with self._borrowed_thread() as (tracee, text):
                tracee.call(entry, text - 8)


def _attempt(pid: int, work: Callable[[_Injection], None]) -> str:
    try:
        work(_Injection(pid))
    except LeakblameError as error:
        return str(error)
    except PermissionError:
        return str(obstacles.refusal(pid))
    except CallFailed as error:
        return f"cannot attach to {pid}: {error}. Use --watch-only, or restart it under `leakblame run`."
    except Exception as error:
        return f"cannot attach to {pid}: {'it ended' if not procfs.read(f'/proc/{pid}/maps') else repr(error)}."
    return ""


def _from_a_child(pid: int, work: Callable[[_Injection], None]) -> str:
    """Does the work in a forked child, and returns an error message, or an empty string if all went well.

    If the tracer were killed in the middle of a call, the borrowed thread would never be restored. So the child has its
    own session, and blocks all signals.
    """
    reader, writer = os.pipe()
    if not (child := os.fork()):
        try:
            os.setsid()
            signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
            os.write(writer, _attempt(pid, work).encode(errors="replace"))
        finally:
            os._exit(0)
    os.close(writer)
    with open(reader, "rb") as pipe:
        message = pipe.read().decode()
    os.waitpid(child, 0)
    return message


def inject(pid: int, setting: str, options: int) -> None:
    obstacles.check_target(pid)
    if message := _from_a_child(pid, lambda injection: injection.run(setting, options)):
        raise LeakblameError(message)


def wake(pid: int) -> None:
    """Makes an idle process start the heap walk that it was asked for, if ptrace is permitted."""
    if obstacles.can_lend_a_thread(pid):
        _from_a_child(pid, _Injection.wake)
