"""Records the calling process for a while. The process loads the shim itself, so no ptrace is needed."""

import contextlib
import ctypes
import json
import os
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from ...errors import LeakblameError
from ...linux import procfs
from ...subprocesses import python_command
from ..settings import Settings
from . import injection, obstacles, session

_PATIENCE = 10


def _recorder() -> None:
    """Runs the recorder in a subprocess.
    It prints one line of JSON with the shim's setting, and a second line once recording has begun."""
    folder, interval = sys.argv[1:]

    def ask_parent(pid: int, setting: str, options: int) -> None:
        print(json.dumps({"setting": setting}), flush=True)

    request = session.Request(
        os.getppid(), Settings(Path(folder), int(interval)), None, False, False, False, ask_parent
    )
    try:
        session.attach(request, lambda text: print("{}", flush=True))
    except LeakblameError as error:
        print(json.dumps({"error": str(error)}), flush=True)


def _read_message(child: "subprocess.Popen[bytes]") -> dict[str, str]:
    message: dict[str, str] = json.loads(
        (child.stdout and child.stdout.readline()) or '{"error": "the recorder did not start."}'
    )
    if "error" in message:
        raise LeakblameError(message["error"])
    return message


def _start_shim(setting: str) -> None:
    start, deadline = ctypes.CDLL(str(injection.SHIM)).leakblame_attach, time.monotonic() + _PATIENCE
    arguments = os.fsencode(f"LEAKBLAME_CAPTURE={setting}"), os.getpid(), os.getppid(), session.SMALL_HEAP
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())  # the shim's thread inherits this
    while (refused := start(*arguments)) == injection.BUSY and time.monotonic() < deadline:
        time.sleep(0.01)
    signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    while not refused and not getattr(sys.modules.get("_leakblame"), "is_started", False):
        time.sleep(0.002)
        refused = time.monotonic() > deadline
    if refused:
        raise LeakblameError("the shim did not start in this process. Is it being recorded already?")


@contextlib.contextmanager
def recording(folder: Path, interval: int) -> Iterator[None]:
    if obstacles.is_recorded(procfs.read("/proc/self/maps")):
        raise LeakblameError("this process is already being recorded. Detach, or start it without `leakblame run`.")
    command = python_command(_recorder, str(folder), str(interval))
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, start_new_session=True) as child:
        try:
            _start_shim(_read_message(child)["setting"])
            _read_message(child)
            yield
        finally:
            child.terminate()
            child.wait()
