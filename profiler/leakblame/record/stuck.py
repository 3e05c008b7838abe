"""Finds a request that has run far longer than its label's usual time, and takes its worker's stack."""

import contextlib
import json
import os
import shutil
import struct
import subprocess
import sysconfig
import time
from collections.abc import Iterator
from pathlib import Path

from ..capture import header
from ..capture.journal import Journal

AT_LEAST_NS = 5_000_000_000
TIMES_THE_SLOWEST = 20
_LEAST_ENDED = 5
_MOST_DUMPS = 20
_LIVE_REQUESTS = 2
_REQUEST = struct.Struct("<4QII88x")


class StuckWatch:
    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._chunks: dict[Path, tuple[int, list[tuple[int, int]]]] = {}
        self._dumped: set[tuple[int, int]] = set()

    def _requests(self, path: Path) -> Iterator[tuple[int, ...]]:
        at, chunks = self._chunks.get(path, (max(header.BYTES, os.sysconf("SC_PAGESIZE")), []))
        with contextlib.suppress(OSError), open(path, "rb", buffering=0) as file:
            while len(raw := os.pread(file.fileno(), 8, at)) == 8 and all(found := struct.unpack("<II", raw)):
                if found[0] == _LIVE_REQUESTS:
                    chunks.append((at + 64, (found[1] - 64) // _REQUEST.size * _REQUEST.size))
                at += found[1]
            self._chunks[path] = at, chunks
            for start, length in chunks:
                if len(raw := os.pread(file.fileno(), length, start)) == length:
                    yield from (request for request in _REQUEST.iter_unpack(raw) if request[0])

    def look(self, paths: dict[int, Path]) -> None:
        self._chunks = {path: self._chunks[path] for path in paths.values() if path in self._chunks}
        for pid, path in paths.items():
            now, requests = time.monotonic_ns(), list(self._requests(path))
            for handle, began, ended, _, label, _ in requests:
                if ended or now - began < AT_LEAST_NS or (pid, label) in self._dumped:
                    continue
                done = [request for request in requests if request[2]]
                # An HTTP request may have no route yet, and so no label to be compared with.
                alike = sorted(r[2] - r[1] for r in [r for r in done if r[4] == label] or done)
                if len(alike) >= _LEAST_ENDED and now - began > TIMES_THE_SLOWEST * alike[len(alike) * 9 // 10]:
                    self._dumped.add((pid, label))
                    threads = _dump(pid) if len(self._dumped) <= _MOST_DUMPS else []
                    self._journal.write("stuck", pid=pid, handle=handle, usual=alike[len(alike) // 2], threads=threads)
                    break


def find_py_spy() -> str | None:
    return shutil.which("py-spy", path=sysconfig.get_path("scripts")) or shutil.which("py-spy")


def _dump(pid: int) -> list[list[tuple[str, str, int]]]:
    """Each thread's frames, outermost first. py-spy does not pause the worker."""
    spy = find_py_spy() or "py-spy"
    with contextlib.suppress(OSError, subprocess.SubprocessError, ValueError, KeyError):
        command = [spy, "dump", "--nonblocking", "--json", "--full-filenames", "--pid", str(pid)]
        threads = json.loads(subprocess.run(command, capture_output=True, timeout=3, check=True).stdout)
        return [[(f["name"], f["filename"], f["line"]) for f in reversed(t["frames"][:200])] for t in threads[:200]]
    return []
