"""Prepares a capture's folder. Under --rolling, a capture that is already there is moved into `earlier` first."""

import contextlib
import fcntl
import os
import re
import shutil
import time
from collections.abc import Iterator
from pathlib import Path

from ...capture.format import journal
from ...capture.format.folder import (
    EARLIER,
    MANIFEST,
    NOT_ITS_OWN,
    PROCESSES,
    check_path,
    create,
    discard,
    read_manifest,
)
from ...errors import LeakblameError
from ..settings import Settings
from ..stderr import say
from . import past_runs

_TIMES_THE_SIZE = 2
"""Earlier captures may together take this many times the size of --rolling.
That is room for two full ones, such as the newest run and the run that led to a crash loop."""
_MOVING = ".moving"
_ITS_OWN = MANIFEST, PROCESSES, journal.NAME, "symbols", "folded.json", "sources.json", "libraries.json"


def _claim(folder: Path, undoing: contextlib.ExitStack) -> None:
    """Locks the folder for as long as this process lives, and raises if another recorder has locked it.
    On a file system without locks, the check is skipped."""
    try:
        undoing.callback(os.close, fd := os.open(folder, os.O_RDONLY | os.O_DIRECTORY))
        fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        raise LeakblameError(f"{folder} is being recorded into now. Choose another -o.") from None
    except OSError:
        pass


def _move_aside(folder: Path) -> Path:
    """Moves the folder's capture into `earlier`, and returns its new path.
    The manifest is moved last, so that an interrupted move is resumed at the next start."""
    moving = folder / EARLIER / _MOVING
    moving.mkdir(mode=0o700, parents=True, exist_ok=True)
    for name in sorted(os.listdir(folder), key=lambda name: name == MANIFEST):
        if name not in NOT_ITS_OWN:
            (folder / name).rename(moving / name)
    try:
        started = read_manifest(moving).started_at
    except LeakblameError:
        started = time.time()
    name = time.strftime("%Y%m%d-%H%M%S", time.localtime(started))
    while os.path.lexists(moving.with_name(name)):
        name += "+"
    return moving.rename(moving.with_name(name))


def _has_only_its_own(capture: Path) -> bool:
    """Whether the capture holds only leakblame's files.
    A capture in which the user has saved a file, such as an HTML report, is never removed."""
    names = set(os.listdir(capture)) - set(NOT_ITS_OWN)
    # A file that is still being written has a temporary name, `.NAME` or `.NAME.NUMBER`.
    return all(re.sub(r"^\.(.+?)(\.\d+)?$", r"\1", name) in _ITS_OWN for name in names)


def _holds_a_capture(folder: Path) -> bool:
    """Whether the folder holds a capture, even a damaged one, and not another program's files.
    Raises LeakblameError if the only sign is a manifest, and that manifest is not leakblame's."""
    names = set(os.listdir(folder)) - set(NOT_ITS_OWN)
    if (folder / EARLIER / _MOVING).exists() and _has_only_its_own(folder):
        return bool(names or os.listdir(folder / EARLIER / _MOVING))
    if PROCESSES in names and (journal.NAME in names or _has_only_its_own(folder)):
        return True
    return MANIFEST in names and bool(read_manifest(folder))


def _prune(newest: Path, size: int) -> None:
    """Removes the least informative earlier captures until the rest fit in their budget. The newest is always kept."""
    runs = []
    for path in newest.parent.iterdir():
        with contextlib.suppress(LeakblameError, OSError):
            if path == newest or (read_manifest(path).rolling and _has_only_its_own(path)):
                runs.append(past_runs.read(path))
    room = _TIMES_THE_SIZE * size
    for path in dict.fromkeys([newest, *(run.path for run in past_runs.by_worth(runs))]):
        taken = sum(file.lstat().st_size for file in path.rglob("*"))
        if taken > room and path != newest:
            shutil.rmtree(path, ignore_errors=True)
            say(f"the earlier capture {path} was removed, to keep within twice the size of --rolling.")
        else:
            room -= taken


@contextlib.contextmanager
def beginning(settings: Settings, mode: str, started: int) -> Iterator[contextlib.ExitStack]:
    """Creates the capture's folder, for the caller to fill in the `with` block.

    If anything fails, everything is undone so that it can be tried again. The caller can add its own undo actions to
    the stack that is yielded.
    """
    folder = settings.folder
    try:
        with contextlib.ExitStack() as undoing:
            check_path(folder)
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            _claim(folder, undoing)
            if settings.rolling and _holds_a_capture(folder):
                say(f"the earlier capture is now in {(moved := _move_aside(folder))}")
                _prune(moved, settings.rolling)
            create(folder, settings.interval, mode, settings.rolling or 0, started)
            undoing.callback(discard, folder, keep_folder=True)
            yield undoing
            undoing.pop_all()
    except OSError as error:
        raise LeakblameError(f"cannot write the capture to {folder}: {error.strerror}. Choose another -o.") from None
