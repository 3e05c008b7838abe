"""Finds a thread that can safely call dlopen: one that is inside neither malloc nor the loader."""

import contextlib
import os
import random
import re
import time
from collections.abc import Iterator

from ...errors import LeakblameError
from ...linux import procfs
from .memory import Memory, Region
from .tracee import Tracee

PATIENCE = 4
_FUTEX, _WAIT_FOR_CONDITION = 202, 9
# read, poll, readv, select, pause, accept, recvfrom, recvmsg, wait4, rt_sigtimedwait, rt_sigsuspend, epoll_wait,
# waitid, pselect6, ppoll, epoll_pwait, accept4, epoll_pwait2; then nanosleep and clock_nanosleep.
_IDLE_CALLS = {0, 7, 19, 23, 34, 43, 45, 47, 61, 128, 130, 232, 247, 270, 271, 281, 288, 441}
_SLEEPS = {35, 230}
_RECVFROM, _WAIT_ALL = 45, 0x100
_LOADER = re.compile(r"/ld-[^/]*$")
_SPINS = re.compile(r"/lib(tc|mi)malloc[^/]*$")
_HOLDS_LOCKS = re.compile(r"/(ld-|lib(c|dl|pthread|gcc_s)[-.]|lib(je|tc|mi)malloc|memfd:)[^/]*$")


class Moment:
    def __init__(self, pid: int, memory: Memory, regions: list[Region]) -> None:
        self._pid, self._code = pid, [region for region in regions if "x" in region.access]
        program = os.readlink(f"/proc/{pid}/exe")
        own_malloc = any(
            one.path == program and not one.offset and memory.symbol(one.start, "malloc") for one in regions[:1]
        )
        self._unsafe = {one.path for one in self._code if _HOLDS_LOCKS.search(one.path)} | (
            {program} if own_malloc else set()
        )
        # tcmalloc and mimalloc sleep while they wait for their own locks, so with them a sleeping thread may be inside
        # malloc.
        self._idle = _IDLE_CALLS | (set() if any(_SPINS.search(one.path) for one in self._code) else _SLEEPS)

    def _is_idle_call(self, number: int, second: int, fourth: int) -> bool:
        """Whether a thread in this system call, with these arguments, is idle and may be interrupted.

        A futex wait counts only if it is for a condition variable. A wait for a lock uses another operation. A receive
        with MSG_WAITALL does not count, because an interruption would make it return too few bytes.
        """
        if number == _FUTEX:
            return second & 0x7F == _WAIT_FOR_CONDITION
        return number in self._idle and not (number == _RECVFROM and fourth & _WAIT_ALL)

    def _candidates(self) -> list[int]:
        """The IDs of a few threads to try: idle ones first, then running ones.
        Threads in other system calls are left alone, because stopping one could cut a write short."""
        idle, running = [], []
        for tid in procfs.list_folder(f"/proc/{self._pid}/task")[:500]:
            state = procfs.read(f"/proc/{self._pid}/task/{tid}/syscall").split() or [b"gone"]
            if state[0] == b"running":
                running.append(int(tid))
            elif len(state) > 6 and (self._is_idle_call(int(state[0]), int(state[2], 16), int(state[4], 16))):
                idle.append(int(tid))
        random.shuffle(running)
        return (idle + running)[:8]

    def _is_safe(self, tracee: Tracee) -> bool:
        saved, call = tracee.saved, tracee.waiting_in
        path = next((one.path for one in self._code if one.start <= saved.rip < one.end), None)
        if not tracee.is_usable or path is None or not saved.fs_base:
            return False
        if call is not None:
            return self._is_idle_call(call, saved.rsi, saved.r10) and not _LOADER.search(path)
        return path not in self._unsafe

    @contextlib.contextmanager
    def borrowed_thread(self) -> Iterator[Tracee]:
        deadline = time.monotonic() + PATIENCE
        while time.monotonic() < deadline:
            if time.monotonic() > deadline - PATIENCE / 2:
                self._idle |= _SLEEPS  # no allocator waits this long for a lock
            for tid in self._candidates():
                with contextlib.ExitStack() as stack:
                    try:
                        tracee = stack.enter_context(Tracee(tid))
                    except (ProcessLookupError, ChildProcessError):
                        continue
                    if self._is_safe(tracee):
                        yield tracee
                        return
            time.sleep(0.002)
        raise LeakblameError(
            f"cannot attach to {self._pid}: in {PATIENCE} s no thread came to a point "
            "where it is safe to load the shim. "
            "It is as it was. Try again, or use --watch-only."
        )
