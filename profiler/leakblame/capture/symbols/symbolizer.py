"""The subprocess behind native.py: jobs come on stdin, and each gets a line of JSON on stdout."""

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

from elftools.common.exceptions import ELFError
from elftools.elf.elffile import ELFFile
from symbolic.debuginfo import Archive
from symbolic.exceptions import SymbolicError

from . import go_table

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


def _loaded_segments(elf: ELFFile) -> list[tuple[int, int]]:
    """The offset in the file and the address of each loaded segment."""
    return [(segment["p_offset"], segment["p_vaddr"]) for segment in elf.iter_segments("PT_LOAD")]


def _variables(elf: ELFFile, offsets: list[int]) -> dict[int, Any]:
    if not offsets:
        return {}
    from . import global_variables  # numpy is slow to import, and most jobs have no variable

    names = global_variables.names_at(elf, [offset for offset in offsets if offset >= 0])
    return {at: [(demangle(names[at]), "", 0)] if at in names else [] for at in offsets}


def _function_table(path: str, build_id: str) -> Any:
    """symbolic's table from addresses to functions and lines, or None if the file is another build."""
    archive = Archive.open(os.fsencode(path))
    binary = next(archive.iter_objects())
    return binary.make_symcache() if (binary.code_id or "") == build_id else None


def _resolve(path: str, build_id: str, code: list[int], data: list[int]) -> list[dict[int, Any]] | None:
    """The frames at each offset in `code`, and the variable at each in `data`. None if the file is another build."""
    separate = f"/usr/lib/debug/.build-id/{build_id[:2]}/{build_id[2:]}.debug"
    path = separate if os.path.isfile(separate) else path
    if not os.path.isfile(path):
        return None
    if (cache := _function_table(path, build_id)) is None:
        return None
    with open(path, "rb") as file:
        elf = ELFFile(file)
        segments, variables = _loaded_segments(elf), _variables(elf, data)
    # symbolic counts from the first loaded segment, which in an executable that is not PIE is not 0.
    base = segments[0][1] if segments else 0
    names = {
        offset: [
            (demangle(found.symbol), found.full_path or "", found.line if found.full_path else 0)
            for found in reversed(cache.lookup(max(offset - base, 0)))
        ]
        for offset in code
    }
    without_lines = [offset for offset, frames in names.items() if not (frames and frames[-1][2])]
    if without_lines and (table := go_table.find(path, segments)):
        names |= {offset: [frame] for offset in without_lines if (frame := table.frame_at(offset))}
    return [names, variables]


def answer(job: list[Any]) -> str:
    """The line of JSON that answers one job."""
    try:
        return json.dumps(_resolve(*job))
    except (OSError, ELFError, SymbolicError, StopIteration, ValueError, IndexError, MemoryError, struct.error):
        return json.dumps(None)


def main() -> None:
    """Answers the jobs on stdin. The command's argument is the most bytes of memory that it may take."""
    if (most_bytes := float(sys.argv[1])) < inf:
        resource.setrlimit(resource.RLIMIT_DATA, (int(most_bytes), int(most_bytes)))
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    for job in json.load(sys.stdin):
        print(answer(job), flush=True)
