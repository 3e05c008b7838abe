"""Names for native addresses. They are kept in the capture, so that it reads on another machine."""

import contextlib
import hashlib
import json
import subprocess
from math import inf
from pathlib import Path
from typing import Any, NamedTuple

from ...subprocesses import python_command
from ..format.folder import write_private
from ..stacks import Frame

_VARIABLE = "variable "
"""The prefix of a key that is an offset in a file's data. Other keys are offsets in its code."""
_PATIENCE = 300


def _run_symbolizer() -> None:
    from .symbolizer import main  # here, so that only the subprocess loads its libraries

    main()


def _ask_symbolizer(jobs: list[Any], most_bytes: float) -> list[Any]:
    """The answers to as many of the jobs as the subprocess finished."""
    command = python_command(_run_symbolizer, str(most_bytes))
    try:
        output = subprocess.run(command, input=json.dumps(jobs).encode(), capture_output=True, timeout=_PATIENCE).stdout
    except subprocess.TimeoutExpired as timeout:
        output = timeout.stdout or b""
    return [json.loads(line) for line in output.split(b"\n")[:-1]]


class Module(NamedTuple):
    path: str
    build_id: str


class Symbols:
    def __init__(self, capture: Path, root: str = "") -> None:
        """`root` is the path under which the target's files are found, if it is in another mount namespace."""
        self._folder, self._root = capture / "symbols", root
        self._known: dict[Module, dict[str, Any]] = {}
        self._wanted: dict[Module, set[str]] = {}
        self.warnings: list[str] = []

    def _file(self, module: Module) -> Path:
        return self._folder / f"{hashlib.sha256(repr(tuple(module)).encode()).hexdigest()[:24]}.json"

    def want(self, module: Module, offset: int) -> None:
        self._want(module, str(offset))

    def want_variable(self, module: Module, offset: int) -> None:
        self._want(module, f"{_VARIABLE}{offset}")

    def _want(self, module: Module, key: str) -> None:
        if module not in self._known:
            self._known[module] = {}
            with contextlib.suppress(OSError, ValueError, TypeError, AttributeError, OverflowError, RecursionError):
                self._known[module] = _checked(json.loads(self._file(module).read_bytes()))
        if key not in self._known[module]:
            self._wanted.setdefault(module, set()).add(key)

    def resolve(self, most_bytes: float = inf) -> None:
        """Names all the wanted addresses, and warns of files that it could not read.
        It works in a subprocess, since reading debug information takes much memory and may crash."""
        waiting = list(self._wanted)
        unnamed = []
        while waiting:
            # The first module with no answer crashed or hung the subprocess. Those after it get another try.
            answers = [*_ask_symbolizer([self._job(module) for module in waiting], most_bytes), None]
            for module, answer in zip(waiting, answers, strict=False):
                if answer is not None:
                    self._keep(module, *answer)
                elif module.path.startswith("/"):
                    unnamed.append(module.path)
            waiting = waiting[len(answers) :]
        if unnamed:
            more = f" and {len(unnamed) - 1} more" if len(unnamed) > 1 else ""
            large = ", or too large for the memory that is free" if most_bytes < inf else ""
            self.warnings.append(
                f"Frames in {unnamed[0]}{more} have no names: the file is missing, unreadable or another build{large}. "
                "Run `leakblame report` once where it was recorded, and the names are kept in the capture."
            )

    def _job(self, module: Module) -> list[Any]:
        keys = sorted(self._wanted[module])
        code = [int(key) for key in keys if not key.startswith(_VARIABLE)]
        data = [int(key.removeprefix(_VARIABLE)) for key in keys if key.startswith(_VARIABLE)]
        return [self._root + module.path, module.build_id, code, data]

    def _keep(self, module: Module, code: dict[str, Any], data: dict[str, Any]) -> None:
        self._known[module] |= code | {_VARIABLE + offset: name for offset, name in data.items()}
        with contextlib.suppress(OSError):  # a capture may be read-only
            self._folder.mkdir(mode=0o700, exist_ok=True)
            write_private(self._file(module), json.dumps(self._known[module]).encode())

    def frames(self, module: Module, offset: int) -> list[Frame]:
        """The frames at an offset in a module, outermost first: inlining puts several functions at one address."""
        found = self._known[module].get(str(offset)) or [(f"{module.path.rpartition('/')[2]}+{offset:#x}", "", 0)]
        return [Frame(name, file or module.path, line or None, "native", module.path) for name, file, line in found]

    def variable(self, module: Module, offset: int) -> str:
        found = self._known[module].get(f"{_VARIABLE}{offset}")
        return str(found[0][0]) if found else f"{module.path.rpartition('/')[2]}+{offset:#x}"


def _checked(stored: dict[str, Any]) -> dict[str, Any]:
    return {key: [(str(name), str(file), int(line)) for name, file, line in found] for key, found in stored.items()}
