"""A capture's folder and its manifest."""

import contextlib
import json
import os
import shutil
import time
from dataclasses import asdict, dataclass
from pathlib import Path

from ...errors import LeakblameError
from ...linux import clock
from . import journal
from .layout import FORMAT

MANIFEST, PROCESSES, EARLIER = "manifest.json", "processes", "earlier"
ARCHIVE_SUFFIX = ".old"
NOT_ITS_OWN = "lost+found", EARLIER
_LONGEST_PATH = 900  # the shim's buffer


@dataclass(frozen=True)
class Manifest:
    format: int
    started: int
    """When the recording began, in the host's CLOCK_MONOTONIC nanoseconds, the clock of every time in the capture."""
    started_at: float
    """The same moment, in seconds since 1970."""
    host: str
    boot: str
    interval: int
    """Bytes between samples; 0 adapts and 1 is exact."""
    recorder: int
    mode: str = "run"
    rolling: int = 0
    """The size in bytes that a rolling capture stays within, or 0 if it is not rolling."""


def boot_id() -> str:
    """The kernel's ID for this boot. Empty where there is none, as in older releases of gVisor."""
    path = Path("/proc/sys/kernel/random/boot_id")
    return path.read_text().strip() if path.exists() else ""


def default_name() -> Path:
    name = time.strftime("leakblame-%Y%m%d-%H%M%S")
    return Path(f"{name}-{os.getpid()}" if os.path.lexists(name) else name)


def check_path(path: Path) -> None:
    if len(os.fsencode(path.absolute())) > _LONGEST_PATH:
        raise LeakblameError(f"the capture's path is over {_LONGEST_PATH} bytes long. Choose a shorter one with -o.")


def create(path: Path, interval: int, mode: str = "run", rolling: int = 0, started: int = 0) -> Manifest:
    """Makes a capture that only its owner can read. An empty folder may exist already.
    `started` is when the run began, if that was before now."""
    now = clock.now()
    moment = started or now, time.time() - (now - (started or now)) / 1e9
    manifest = Manifest(FORMAT, *moment, os.uname().nodename, boot_id(), interval, os.getpid(), mode, rolling)
    try:
        path.mkdir(mode=0o700, parents=True, exist_ok=True)
        if any(entry.name not in NOT_ITS_OWN for entry in path.iterdir()):
            raise LeakblameError(f"{path} is not empty, and nothing is overwritten. Remove it, or choose another -o.")
        (path / PROCESSES).mkdir(mode=0o700)
        write_private(path / MANIFEST, json.dumps(asdict(manifest)).encode())
    except OSError as error:
        with contextlib.suppress(OSError):
            (path / PROCESSES).rmdir()
        raise LeakblameError(f"cannot write the capture to {path}: {error.strerror}. Choose another -o.") from None
    return manifest


def discard(path: Path, keep_folder: bool) -> None:
    """Removes a new capture in which nothing was recorded."""
    shutil.rmtree(path / PROCESSES, ignore_errors=True)
    for name in (MANIFEST, journal.NAME):
        (path / name).unlink(missing_ok=True)
    if not keep_folder:
        path.rmdir()


def write_private(path: Path, content: bytes) -> None:
    """Writes a file that only its owner can read. It appears whole or not at all, as a report may be reading."""
    partial = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        with open(os.open(partial, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
            file.write(content)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def read_manifest(path: Path) -> Manifest:
    try:
        fields = {"rolling": 0} | json.loads((path / MANIFEST).read_bytes())
        if fields["format"] > FORMAT:
            raise LeakblameError(
                f"{path} has capture format {fields['format']}, and this leakblame reads up to {FORMAT}. "
                "Upgrade leakblame."
            )
        time.gmtime(fields["started_at"])  # refuses what is no date
        return Manifest(**{name: kind(fields[name]) for name, kind in Manifest.__annotations__.items()})
    except (FileNotFoundError, NotADirectoryError):
        cause = f"it has no {MANIFEST}" if path.is_dir() else "it is a file" if path.exists() else "it does not exist"
        raise LeakblameError(f"{path} is not a capture: {cause}. Give the folder that `leakblame run` wrote.") from None
    except OSError as error:
        raise LeakblameError(f"cannot read {path}: {error.strerror}. Only a capture's owner can read it.") from None
    except (ValueError, KeyError, TypeError, OverflowError, RecursionError):
        raise LeakblameError(
            f"{path} is not a capture: its {MANIFEST} is damaged or another program's. "
            "Give the folder that `leakblame run` wrote."
        ) from None
