"""A rolling recording that is restarted into its old folder first moves the old capture into `earlier`."""

import contextlib
import fcntl
import os
import re
import shutil
import time
from pathlib import Path

from ..capture import journal
from ..capture.folder import EARLIER, MANIFEST, NOT_ITS_OWN, PROCESSES, check_path, create, read_manifest
from ..errors import LeakblameError
from ..text import printable
from .settings import Settings

_TIMES_THE_SIZE = 2
_MOVING = ".moving"
_ITS_OWN = MANIFEST, PROCESSES, journal.NAME, "symbols", "folded.json", "sources.json", "libraries.json"


def _claim(folder: Path) -> None:
    """Locks the folder for as long as this process lives, and raises if another recorder has it.
    A file system without locks cannot tell."""
    try:
        fcntl.flock(os.open(folder, os.O_RDONLY | os.O_DIRECTORY), fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        raise LeakblameError(f"{folder} is being recorded into now. Choose another -o.") from None
    except OSError:
        pass


def _move_aside(folder: Path) -> Path:
    """Moves the folder's capture into `earlier`, and gives its new place.
    The manifest goes last, so that a move which was cut short is taken up again."""
    moving = folder / EARLIER / _MOVING
    moving.mkdir(mode=0o700, parents=True, exist_ok=True)
    for name in sorted(os.listdir(folder), key=lambda name: name == MANIFEST):
        if name not in NOT_ITS_OWN:
            (folder / name).rename(moving / name)
    started = (moving / PROCESSES).stat().st_mtime if _is_half_made(moving) else read_manifest(moving).started_at
    name = time.strftime("%Y%m%d-%H%M%S", time.localtime(started))
    while os.path.lexists(moving.with_name(name)):
        name += "+"
    return moving.rename(moving.with_name(name))


def _has_only_its_own(capture: Path) -> bool:
    """Whether the capture holds only leakblame's files.
    One into which the user has put a file, such as a page, is never removed."""
    names = set(os.listdir(capture)) - set(NOT_ITS_OWN)
    return all(re.sub(r"^\.(.+?)(\.\d+)?$", r"\1", name) in _ITS_OWN for name in names)  # or is on its way to be


def _is_half_made(folder: Path) -> bool:
    """Whether a kill or a loss of power left a capture with no manifest, or an empty one."""
    manifest = folder / MANIFEST
    has_manifest = manifest.exists() and manifest.stat().st_size
    return not has_manifest and (folder / PROCESSES).is_dir() and _has_only_its_own(folder)


def _length(capture: Path) -> int:
    last = journal.last_entry(capture)
    return int(last["time"]) - read_manifest(capture).started if last else 0


def _prune(newest: Path, size: int) -> None:
    """Removes earlier captures until they fit in twice `size`.
    The newest stays, and then the longest, so that a crash loop does not push out the run that led to it."""
    captures = []
    for path in newest.parent.iterdir():
        with contextlib.suppress(LeakblameError):
            if read_manifest(path).rolling and path != newest and _has_only_its_own(path):
                captures.append(path)
    room = _TIMES_THE_SIZE * size
    for path in [newest, *sorted(captures, key=_length, reverse=True)]:
        taken = sum(file.lstat().st_size for file in path.rglob("*"))
        if taken > room and path != newest:
            shutil.rmtree(path)
        else:
            room -= taken


def _make_way(folder: Path, rolling: int | None) -> Path | None:
    """Claims the folder and, for a rolling recording, moves an old capture aside and gives its new place.
    A folder with no capture is left for `create` to judge."""
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        _claim(folder)
        names = set(os.listdir(folder)) - set(NOT_ITS_OWN)
        was_cut_short = not names and (folder / EARLIER / _MOVING / MANIFEST).exists()
        if not rolling or not (was_cut_short or MANIFEST in names or _is_half_made(folder)):
            return None
        if not was_cut_short and not _is_half_made(folder):
            read_manifest(folder)  # it may be another program's
        _prune(moved := _move_aside(folder), rolling)
    except OSError as error:
        raise LeakblameError(f"cannot write the capture to {folder}: {error.strerror}. Choose another -o.") from None
    return moved


def begin(settings: Settings, mode: str) -> None:
    """Makes the capture's folder."""
    check_path(settings.folder)
    if moved := _make_way(settings.folder, settings.rolling):
        with contextlib.suppress(OSError):
            os.write(2, f"leakblame: the earlier capture is now in {printable(str(moved))}\n".encode())
    create(settings.folder, settings.interval, mode, settings.rolling or 0)
