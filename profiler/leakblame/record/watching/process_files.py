"""The recorder's view of the files that the shims are writing."""

import contextlib
import time
from pathlib import Path

from ...capture.format import header
from ...capture.format.folder import PROCESSES
from ...linux import procfs


class Images:
    def __init__(self, folder: Path) -> None:
        self.folder = folder.absolute() / PROCESSES
        self._newest: dict[int, str] = {}
        self._listed = 0

    def refresh(self) -> None:
        with contextlib.suppress(OSError):
            changed = self.folder.stat().st_mtime_ns
            # The folder's mtime is coarse, so a file that was added just after the last listing may not have changed
            # it.
            if changed > self._listed - 50_000_000:
                self._listed = time.time_ns()
                names = [name for name in procfs.list_folder(str(self.folder)) if name.endswith(".lb")]
                names.sort(key=lambda name: (len(name), name))
                self._newest = {int(pid): name for name in names if (pid := name.partition("-")[0]).isdigit()}

    def pids(self) -> list[int]:
        return list(self._newest)

    def path(self, pid: int) -> Path | None:
        return self.folder / self._newest[pid] if pid in self._newest else None

    def header(self, pid: int) -> header.Header | None:
        with contextlib.suppress(OSError):
            if path := self.path(pid):
                return header.read(path)
        return None
