"""The subprocess behind `symbols`: jobs come on stdin, and each gets a line of JSON on stdout."""

import contextlib
import ctypes
import functools
import json
import os
import re
import resource
import struct
import sys
from math import inf
from typing import Any

from symbolic.debuginfo import Archive
from symbolic.exceptions import SymbolicError

from . import global_variables, go_table
from .native import VARIABLE

_RUST_HASH = re.compile(r"::h[0-9a-f]{16}(?= |$).*")
_RUST_ESCAPES = {"LT": "<", "GT": ">", "RF": "&", "BP": "*", "LP": "(", "RP": ")", "C": ",", "SP": "@"}


@functools.cache
def _cxx() -> ctypes.CDLL:
    library = ctypes.CDLL("libstdc++.so.6")
    library.__cxa_demangle.restype = ctypes.c_char_p
    return library


@functools.cache
def demangle(name: str) -> str:
    if sys.version_info >= (3, 11) and name.startswith("_R"):  # Rust's v0 mangling; the library needs 3.11
        import pycxxfilt

        with contextlib.suppress(ValueError):
            return (pycxxfilt.demangle(name) or name)[:1000]
    raw = _cxx().__cxa_demangle(name.encode(), None, None, None) if name.startswith("_Z") else None
    name = raw.decode(errors="replace") if raw else name
    if _RUST_HASH.search(name):  # Rust's legacy mangling is C++'s, with escapes and a hash
        name = re.sub(r"(^|::)_\$", r"\1$", _RUST_HASH.sub("", name)).replace("..", "::")
        name = re.sub(r"\$u([0-9a-f]{2})\$", lambda match: chr(int(match[1], 16)), name)
        name = re.sub(r"\$(\w+)\$", lambda match: _RUST_ESCAPES.get(match[1], match[0]), name)
    return name[:1000]


def _loaded_segments(path: str) -> list[tuple[int, int]]:
    """The offset in the file and the address of each loaded segment."""
    with open(path, "rb") as file:
        offset, size, count = struct.unpack_from("<Q14xHH", file.read(64), 32)
        segments = (struct.unpack("<I4xQQ", os.pread(file.fileno(), 24, offset + size * at)) for at in range(count))
        return [(start, address) for kind, start, address in segments if kind == 1]


def _variables(path: str, keys: list[str]) -> dict[str, Any]:
    offsets = {key: int(key.removeprefix(VARIABLE)) for key in keys if key.startswith(VARIABLE)}
    names = global_variables.names_at(path, [offset for offset in offsets.values() if offset >= 0]) if offsets else {}
    return {key: [(demangle(names[at]), "", 0)] if at in names else [] for key, at in offsets.items()}


def _resolve(path: str, build_id: str, keys: list[str]) -> dict[str, Any] | None:
    separate = f"/usr/lib/debug/.build-id/{build_id[:2]}/{build_id[2:]}.debug"
    path = separate if os.path.isfile(separate) else path
    if not os.path.isfile(path):
        return None
    archive = Archive.open(os.fsencode(path))
    binary = next(archive.iter_objects())
    if (binary.code_id or "") != build_id:
        return None
    cache, segments = binary.make_symcache(), _loaded_segments(path)
    # symbolic counts from the first loaded segment, which in an executable that is not PIE is not 0.
    base = segments[0][1] if segments else 0
    names = {
        offset: [
            (demangle(found.symbol), found.full_path or "", found.line if found.full_path else 0)
            for found in reversed(cache.lookup(max(offset - base, 0)))
        ]
        for offset in (int(key) for key in keys if not key.startswith(VARIABLE))
    }
    without_lines = [offset for offset, frames in names.items() if not (frames and frames[-1][2])]
    if without_lines and (table := go_table.find(path, segments)):
        names |= {offset: [frame] for offset in without_lines if (frame := table.frame_at(offset))}
    return {str(offset): frames for offset, frames in names.items()} | _variables(path, keys)


def main() -> None:
    """Answers the jobs on stdin. The command's argument is the most bytes of memory that it may take."""
    if (most_bytes := float(sys.argv[1])) < inf:
        resource.setrlimit(resource.RLIMIT_DATA, (int(most_bytes), int(most_bytes)))
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    for job in json.load(sys.stdin):
        try:
            answer = _resolve(*job)
        except (OSError, SymbolicError, StopIteration, ValueError, IndexError, MemoryError, struct.error):
            answer = None
        print(json.dumps(answer), flush=True)
