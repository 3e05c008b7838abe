"""Which Python files belong to installed packages that lie outside site-packages, as after `pip install --target`.

The answer is kept in the capture, so that it reads the same on another machine.
"""

import contextlib
import functools
import json
import os
from pathlib import Path

from .folder import write_private

_NAME = "libraries.json"
_DEEPEST = 12


class Libraries:
    def __init__(self, capture: Path, root: str) -> None:
        self._file, self._root = capture / _NAME, root
        self._packages: set[str] = set()
        with contextlib.suppress(OSError, ValueError, TypeError, RecursionError):
            self._packages = set(map(str, json.loads(self._file.read_bytes())))
        self.package_of = functools.cache(self._package_of)
        self._installed: dict[str, set[str]] = {}

    def _installed_in(self, folder: str) -> set[str]:
        if folder not in self._installed:
            names = self._installed[folder] = set()
            with contextlib.suppress(OSError, ValueError):
                for record in Path(self._root + folder).glob("*.dist-info/RECORD"):
                    names |= {line.partition("/")[0].partition(",")[0] for line in record.read_text().splitlines()}
        return self._installed[folder]

    def _package_of(self, file: str) -> str:
        """Its folder, or nothing."""
        path = file if os.path.isabs(file) and "-packages/" not in file else "/"
        for _ in range(_DEEPEST):
            folder, name = os.path.split(path)
            if name and path not in self._packages and name in self._installed_in(folder):
                self._packages.add(path)
                with contextlib.suppress(OSError):  # a capture may be read-only
                    write_private(self._file, json.dumps(sorted(self._packages)).encode())
            if path in self._packages:
                return path
            if folder == "/":
                break
            path = folder
        return ""
