"""The source lines that a report shows. They are kept in the capture, since the code may change or be elsewhere."""

import contextlib
import json
import linecache
import os

from .folder import write_private
from .model import Capture
from .stacks import Frame

_NAME = "sources.json"
_LARGEST_FILE = 8 << 20
_SUFFIXES = (".py", ".pyx", ".pxi", ".c", ".cc", ".cpp", ".cxx", ".cu", ".h", ".hpp", ".rs", ".go")


class Sources:
    def __init__(self, capture: Capture) -> None:
        self._file, self._started = capture.path / _NAME, capture.manifest.started_at
        self._root = capture.watched.root
        self._kept: dict[str, str] = {}
        with contextlib.suppress(OSError, ValueError, AttributeError, RecursionError):
            self._kept = {key: str(text) for key, text in json.loads(self._file.read_bytes()).items()}
        self._saved = len(self._kept)

    def line(self, frame: Frame) -> str:
        key = f"{frame.file}:{frame.line}"
        cached = linecache.cache.get(frame.file, ())
        if (
            key not in self._kept
            and frame.line
            and len(cached) > 1
            and cached[1] is None
            and not os.path.exists(frame.file)
        ):
            self._kept[key] = linecache.getline(frame.file, frame.line).strip()[:200]  # a cell of this notebook
        if key not in self._kept and frame.line and frame.file.endswith(_SUFFIXES) and os.path.isabs(frame.file):
            with contextlib.suppress(OSError, ValueError):
                info = os.stat(path := self._root + frame.file)
                if os.path.isfile(path) and info.st_mtime <= self._started and info.st_size < _LARGEST_FILE:
                    self._kept[key] = linecache.getline(path, frame.line).strip()[:200]
        return self._kept.get(key, "")

    def save(self) -> None:
        if len(self._kept) > self._saved:
            with contextlib.suppress(OSError):  # a capture may be read-only
                write_private(self._file, json.dumps(self._kept).encode())
