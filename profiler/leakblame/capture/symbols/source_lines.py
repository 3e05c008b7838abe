"""The source lines and releases that a report shows. The capture keeps them, as the code may change or be elsewhere."""

import contextlib
import json
import linecache
import os
import re

from ..format.folder import write_private
from ..model import Capture
from ..stacks import Frame
from . import libraries, python_definitions, python_loops, python_stores

_NAME = "sources.json"
_LARGEST_FILE = 8 << 20
_LONGEST_LINE = 200
_STORE = re.compile(r"(\d{1,9}):(\S+)")
_SUFFIXES = (".py", ".pyx", ".pxi", ".c", ".cc", ".cpp", ".cxx", ".cu", ".h", ".hpp", ".rs", ".go")


def _line(file: str, number: int) -> str:
    text = linecache.getline(file, number).strip()
    return text if len(text) <= _LONGEST_LINE else f"{text[: _LONGEST_LINE - 1]}…"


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
            self._kept[key] = _line(frame.file, frame.line)  # a cell of this notebook
        if key not in self._kept and frame.line and self._is_as_it_ran(frame.file):
            self._kept[key] = _line(self._root + frame.file, frame.line)
        return self._kept.get(key, "")

    def _is_as_it_ran(self, file: str) -> bool:
        """Whether `file` is a source file that is small enough to read, and has not changed since the recording
        began."""
        with contextlib.suppress(OSError, ValueError):
            if file.endswith(_SUFFIXES) and os.path.isabs(file) and os.path.isfile(self._root + file):
                info = os.stat(self._root + file)
                return info.st_mtime <= self._started and info.st_size < _LARGEST_FILE
        return False

    def definition(self, name: python_definitions.Name) -> int | None:
        key = " ".join(name)
        if key not in self._kept and self._is_as_it_ran(name.file):
            source = "".join(linecache.getlines(self._root + name.file))
            self._kept[key] = str(python_definitions.line_of(name, source) or "")
        return int(line) if (line := self._kept.get(key, "")[:9]).isdecimal() else None

    def stores(self, file: str, name: str) -> list[tuple[int, str]]:
        """The lines of a file that add to a variable, attribute or key of this name, with their functions."""
        key = f"stores {name} {file}"
        if key not in self._kept and file.endswith(".py") and self._is_as_it_ran(file):
            found = python_stores.lines_of(name, "".join(linecache.getlines(self._root + file)))
            self._kept[key] = " ".join(f"{line}:{function}" for line, function in found)
        return [(int(line), function) for line, function in _STORE.findall(self._kept.get(key, ""))]

    def options(self, frame: Frame) -> list[str]:
        """The names of the optional parameters of the frame's function."""
        key = f"options {frame.file}:{frame.line}"
        if key not in self._kept and frame.file.endswith(".py") and self._is_as_it_ran(frame.file):
            source = "".join(linecache.getlines(self._root + frame.file))
            self._kept[key] = " ".join(python_definitions.parameters_at(frame.line or 0, source))
        return self._kept.get(key, "").split()

    def is_in_a_loop(self, frame: Frame) -> bool:
        key = f"loop {frame.file}:{frame.line}"
        if key not in self._kept and frame.file.endswith(".py") and self._is_as_it_ran(frame.file):
            source = "".join(linecache.getlines(self._root + frame.file))
            self._kept[key] = "yes" if python_loops.is_in_a_loop(frame.line or 0, source) else ""
        return bool(self._kept.get(key))

    def release(self, package: str) -> str:
        key = f"release {package}"
        if key not in self._kept and (found := libraries.release_of(self._root + package, self._started)):
            self._kept[key] = found
        return self._kept.get(key, "")

    def helpers(self, extension: str) -> list[str]:
        """The names of the libraries beside a Python extension that it links to, and that count references too."""
        key = f"helpers {extension}"
        if key not in self._kept and (found := libraries.helpers_of(self._root + extension)):
            self._kept[key] = "/".join(found)
        return [name for name in self._kept.get(key, "").split("/") if name]

    def save(self) -> None:
        if len(self._kept) > self._saved:
            with contextlib.suppress(OSError):  # a capture may be read-only
                write_private(self._file, json.dumps(self._kept).encode())
