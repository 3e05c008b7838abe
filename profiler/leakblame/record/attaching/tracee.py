"""Borrows one thread of another process with ptrace, and restores it afterwards. This works on x86-64 only."""

import ctypes
import os
import signal
import time

_CONT, _GETREGS, _SETREGS, _DETACH = 7, 12, 13, 17
_GETREGSET, _SETREGSET, _SEIZE, _INTERRUPT, _GETSIGMASK, _SETSIGMASK = 0x4204, 0x4205, 0x4206, 0x4207, 0x420A, 0x420B
_XSTATE, _ALL_CHILDREN, _DIRECTION_FLAG = 0x202, 0x40000000, 0x400
_EINTR, _RESTART_UNLESS_HANDLED = -4, -514
_RESTARTING = (-512, -513, -514, -516)
_CONNECT, _FUTEX = 42, 202
_PATIENCE = 2

_libc = ctypes.CDLL(None, use_errno=True)
_libc.ptrace.argtypes = [ctypes.c_long, ctypes.c_long, ctypes.c_void_p, ctypes.c_void_p]


class Registers(ctypes.Structure):
    _fields_ = [
        (name, ctypes.c_int64)
        for group in (
            "r15 r14 r13 r12 rbp rbx r11 r10 r9 r8 rax rcx rdx rsi rdi orig_rax",
            "rip cs eflags rsp ss fs_base gs_base ds es fs gs",
        )
        for name in group.split()
    ]


class CallFailed(Exception):
    pass


class Tracee:
    """A thread under ptrace, stopped from `__enter__` to `__exit__`. The process's other threads run on."""

    def __init__(self, tid: int) -> None:
        self.tid, self.saved = tid, Registers()
        self._vectors = ctypes.create_string_buffer(1 << 15)
        self._span = (ctypes.c_size_t * 2)(ctypes.addressof(self._vectors), len(self._vectors))
        self._mask = ctypes.c_uint64()
        self._borrowed, self._pending_signal = False, 0

    def _ptrace(self, request: int, address: int = 0, data: object = None) -> None:
        if _libc.ptrace(request, self.tid, address, data) == -1:
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))

    def _wait(self, flags: int = 0) -> int | None:
        """Waits for the thread to stop, and returns the signal that stopped it.
        Returns 0 if ptrace itself stopped it, and None if WNOHANG was given and it is still running."""
        tid, status = os.waitpid(self.tid, _ALL_CHILDREN | flags)
        if tid and not os.WIFSTOPPED(status):
            raise ProcessLookupError
        return None if not tid else 0 if status >> 16 else os.WSTOPSIG(status)

    def __enter__(self) -> "Tracee":
        self._ptrace(_SEIZE)
        self._ptrace(_INTERRUPT)
        self._pending_signal = self._wait() or 0
        self._ptrace(_GETREGS, 0, ctypes.byref(self.saved))
        # epoll_wait and a few other calls would fail with EINTR after the stop. Make the kernel restart them instead.
        if self.saved.orig_rax not in (-1, _CONNECT) and self.saved.rax == _EINTR and not self._pending_signal:
            self.saved.rax = _RESTART_UNLESS_HANDLED
        return self

    def __exit__(self, *error: object) -> None:
        if self._borrowed:
            self._ptrace(_SETREGSET, _XSTATE, self._span)
            self._ptrace(_SETSIGMASK, 8, ctypes.byref(self._mask))
        self._ptrace(_SETREGS, 0, ctypes.byref(self.saved))
        self._ptrace(_DETACH, 0, self._pending_signal)

    @property
    def is_usable(self) -> bool:
        return not self._pending_signal

    @property
    def waiting_in(self) -> int | None:
        """The number of the system call that the thread was blocked in, or None."""
        return int(self.saved.orig_rax) if self.saved.orig_rax >= 0 and self.saved.rax in _RESTARTING else None

    def _borrow(self) -> None:
        self._ptrace(_GETREGSET, _XSTATE, self._span)
        self._ptrace(_GETSIGMASK, 8, ctypes.byref(self._mask))
        self._borrowed = True
        # Our calls return to address 0 and so end in SIGSEGV. If that signal were blocked, the kernel would reset the
        # program's handler for it.
        self._ptrace(_SETSIGMASK, 8, ctypes.byref(ctypes.c_uint64(~(1 << signal.SIGSEGV - 1))))

    def _is_waiting_for_lock(self) -> bool:
        with open(f"/proc/{self.tid}/syscall") as file:
            return file.read().split()[0] == str(_FUTEX)

    def call(self, function: int, stack: int, *arguments: int) -> int:
        """Makes the thread call the function at this address, and returns the result.
        `stack` must point at a return address of zero, and be 8 bytes off a multiple of 16, as the ABI requires."""
        if not self._borrowed:
            self._borrow()
        registers = Registers.from_buffer_copy(self.saved)
        for name, value in zip(("rdi", "rsi", "rdx", "rcx", "r8", "r9"), arguments, strict=False):
            setattr(registers, name, value)
        registers.rip, registers.rsp, registers.rax, registers.orig_rax = function, stack, 0, -1
        registers.eflags &= ~_DIRECTION_FLAG
        self._ptrace(_SETREGS, 0, ctypes.byref(registers))
        self._ptrace(_CONT)
        deadline = time.monotonic() + _PATIENCE
        while (stopped_for := self._wait(os.WNOHANG)) != signal.SIGSEGV:
            if stopped_for is not None:
                self._ptrace(_CONT, 0, stopped_for)
            elif time.monotonic() > deadline and self._is_waiting_for_lock():
                self._ptrace(_INTERRUPT)
                self._wait()
                raise CallFailed("its loader stayed locked")
            signal.sigtimedwait([signal.SIGCHLD], 0.01)
        self._ptrace(_GETREGS, 0, ctypes.byref(registers))
        if registers.rip:
            raise CallFailed("a call that we made in it faulted")
        return int(registers.rax)
