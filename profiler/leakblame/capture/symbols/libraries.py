"""Which Python files belong to a library, wherever it was installed, and which to the server's own application.

The answer is kept in the capture, so that it reads the same on another machine.
"""

import contextlib
import functools
import json
import os
import re
from collections.abc import Iterable
from pathlib import Path

from ...linux import procfs, untrusted
from ...linux.elf import Elf
from ..format.folder import write_private

_NAME = "libraries.json"
_DEEPEST = 12
_MOST_HELPERS = 64
_INSTALLED = re.compile(r".*/(site|dist)-packages/[^/]+")
_APPLICATION = re.compile(r"([A-Za-z_]\w*)(\.\w+)*:[A-Za-z_][\w.]*(\(.*\))?")


def installed_package(file: str) -> str:
    """The folder of the file's package if that is in site-packages, or else an empty string."""
    return match[0] if (match := _INSTALLED.match(file)) else ""


def _installed_by(record: Path) -> set[str]:
    return {line.partition("/")[0].partition(",")[0] for line in record.read_text().splitlines()}


def release_of(package: str, installed_by: float) -> str:
    """The name and version of the distribution that installed a package's folder, such as `anyio 4.14.1`. It is empty
    if there is none, or if that was installed after the given time and so is not the one that ran."""
    folder, name = os.path.split(package)
    with contextlib.suppress(OSError, ValueError):
        records = filter(Path.is_file, Path(folder).glob("*.dist-info/RECORD"))
        for record in sorted(records, key=lambda record: not record.parent.name.lower().startswith(f"{name.lower()}-")):
            if name in _installed_by(record) and record.stat().st_mtime <= installed_by:
                distribution, _, version = record.parent.stem.partition("-")
                return f"{distribution.replace('_', '-')} {version}"
    return ""


class Libraries:
    def __init__(self, capture: Path, root: str, arguments: Iterable[str]) -> None:
        """A package that a command line names as `package.module:app` is the user's, even if it is installed."""
        self._own = {match[1] for word in arguments if (match := _APPLICATION.fullmatch(word))}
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
                for record in filter(Path.is_file, Path(self._root + folder).glob("*.dist-info/RECORD")):
                    names |= _installed_by(record)
        return self._installed[folder]

    def _package_of(self, file: str) -> str:
        """The folder of the library that the file belongs to; empty if it is in none, or in the user's own package."""
        folder = installed_package(file) or self._elsewhere(file)
        return "" if os.path.basename(folder).removesuffix(".py") in self._own else folder

    def _elsewhere(self, file: str) -> str:
        """The folder of the file's package if it was installed outside site-packages, as by `pip install --target`; or
        else an empty string."""
        path = file if os.path.isabs(file) else "/"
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


def _links_to(path: str, name: bytes) -> bool:
    with contextlib.suppress(OSError), untrusted.open_regular(path) as file:
        return Elf(file).links_to((name,))
    return False


def helpers_of(extension: str) -> list[str]:
    folder = os.path.dirname(extension)
    names = [name for name in procfs.list_folder(folder) if name.startswith("lib") and ".so" in name]
    linked = [name for name in sorted(names)[:_MOST_HELPERS] if _links_to(extension, os.fsencode(name))]
    return [
        name for name in linked if _links_to(f"{folder}/{name}", b"_Py_Dealloc") and f"{folder}/{name}" != extension
    ]
