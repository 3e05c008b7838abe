"""Starts the command with the signal settings, descriptors and environment that it would have had without us."""

import contextlib
import os
import signal
from collections.abc import Iterable, Sequence

from ...linux import procfs

_FROM_LAUNCHER = "LEAKBLAME_IGNORED_SIGNALS"
_HELD_ALLOCATOR = b"LEAKBLAME_PYTHONMALLOC"
"""These two environment variables are set by launcher/leakblame.c."""
_IGNORED_BY_PYTHON = (signal.SIGPIPE, signal.SIGXFSZ)
_OWN_PID_VARIABLES = (b"LISTEN_PID", b"WATCHDOG_PID")
"""Variables that systemd sets. A program uses its sockets or its watchdog only if these hold its own PID."""


def _ignored_before_python() -> int:
    """The signals that were ignored before Python started, as a bit mask like those in /proc.

    The launcher normally passes this on. Under `python -m leakblame` there is no launcher, so the parent's mask is
    used, unless the parent is Python too: Python ignores these signals for itself, but not for its children.
    """
    if _FROM_LAUNCHER in os.environ:
        return int(os.environ[_FROM_LAUNCHER], 16)
    with contextlib.suppress(OSError):
        if "python" in os.path.basename(os.readlink(f"/proc/{os.getppid()}/exe")):
            return 0
    return int(procfs.status(os.getppid()).get("SigIgn", "0"), 16)


class Inheritance:
    def __init__(self) -> None:
        """Notes the signal settings that we inherited. Create this before opening any file or changing any signal."""
        before = _ignored_before_python()
        self._is_ignored = {number: bool(before >> (number - 1) & 1) for number in _IGNORED_BY_PYTHON}
        for number in (signal.SIGINT, signal.SIGCHLD):
            self._is_ignored[number] = signal.getsignal(number) == signal.SIG_IGN
        self.mask = signal.pthread_sigmask(signal.SIG_BLOCK, [])
        # Fill any closed standard stream with /dev/null, so that none of our files gets its number. The exec closes it
        # again, as the command would have found it.
        while (fd := os.open(os.devnull, os.O_RDWR)) <= 2:
            pass
        os.close(fd)

    def _become(self, program: str, command: Sequence[str], environment: dict[bytes, bytes]) -> None:
        environment.pop(os.fsencode(_FROM_LAUNCHER), None)
        if _HELD_ALLOCATOR in environment:
            environment[b"PYTHONMALLOC"] = environment.pop(_HELD_ALLOCATOR)
        for name in _OWN_PID_VARIABLES:
            if environment.get(name) == b"%d" % os.getppid():
                environment[name] = b"%d" % os.getpid()
        for number, is_ignored in self._is_ignored.items():
            signal.signal(number, signal.SIG_IGN if is_ignored else signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_SETMASK, self.mask)
        os.execve(program, list(command), environment)

    def start(self, program: str, command: Sequence[str], environment: dict[bytes, bytes]) -> int:
        """Starts the command and returns its PID, or raises OSError. This forks, so start no thread before it."""
        reader, writer = os.pipe()
        if not (pid := os.fork()):
            try:
                self._become(program, command, environment)
            except OSError as error:
                os.write(writer, b"%d" % (error.errno or 0))
            finally:
                os._exit(127)
        os.close(writer)
        with open(reader, "rb") as pipe:
            if failure := pipe.read():
                os.waitpid(pid, 0)
                raise OSError(int(failure), os.strerror(int(failure)))
        _let_go_of(map(int, procfs.list_folder("/proc/self/fd")))
        return pid


def _let_go_of(descriptors: Iterable[int]) -> None:
    """Closes our copies of the descriptors that the command inherited, except stderr.
    Otherwise, whoever waits for the command to close a pipe or a socket would be kept waiting by our copy."""
    with open(os.devnull, "r+b") as nothing:
        for fd in descriptors:
            with contextlib.suppress(OSError):
                if fd < 2:
                    os.dup2(nothing.fileno(), fd)
                elif fd > 2 and os.get_inheritable(fd):
                    os.close(fd)
