"""Finds requests that have run far longer than is usual for their label, and dumps their worker's stacks."""

import contextlib
import json
import os
import shutil
import subprocess
import sys
import sysconfig
from collections.abc import Iterator
from pathlib import Path

from ...capture.format import chunks, header, layout
from ...capture.format.journal import Journal
from ...linux import clock

AT_LEAST_NS = 5_000_000_000
TIMES_THE_SLOWEST = 20
_LEAST_ENDED = 5
_MOST_DUMPS = 20
_REQUEST = layout.REQUEST.reader("handle", "began", "ended", "label")
_CHUNK_BYTES = 127 * _REQUEST.size
"""The size of the records in a chunk of live requests, as in preload/requests/slots.c."""
_MOST_CHUNKS = 516
"""The most such chunks that a process has, as in the same file."""


class StuckWatch:
    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._chunks: dict[Path, tuple[int, list[int]]] = {}
        self._dumped: set[tuple[int, int]] = set()

    def _requests(self, path: Path) -> Iterator[tuple[int, ...]]:
        at, tables = self._chunks.get(path, (max(header.BYTES, os.sysconf("SC_PAGESIZE")), []))
        with contextlib.suppress(OSError), open(path, "rb", buffering=0) as file:
            for chunk in chunks.walk(file.fileno(), at):
                if chunk.table == layout.Table.LIVE_REQUESTS and len(tables) < _MOST_CHUNKS:
                    tables.append(chunk.start + chunks.HEAD_BYTES)
                at = chunk.end
            self._chunks[path] = at, tables
            for start in tables:
                if len(raw := os.pread(file.fileno(), _CHUNK_BYTES, start)) == _CHUNK_BYTES:
                    yield from (request for request in _REQUEST.iter_unpack(raw) if request[0])

    def check(self, paths: dict[int, Path]) -> None:
        self._chunks = {path: self._chunks[path] for path in paths.values() if path in self._chunks}
        for pid, path in paths.items():
            now, requests = clock.now(), list(self._requests(path))
            durations: dict[int, list[int]] = {}
            for _, began, ended, label in requests:
                if ended:
                    durations.setdefault(label, []).append(ended - began)
            durations = {label: sorted(several) for label, several in durations.items()}
            of_any_label = sorted(one for several in durations.values() for one in several)
            for handle, began, ended, label in requests:
                if ended or now - began < AT_LEAST_NS or (pid, label) in self._dumped:
                    continue
                # An HTTP request may have no route yet, and so no label to be compared with.
                alike = durations.get(label, of_any_label)
                if len(alike) >= _LEAST_ENDED and now - began > TIMES_THE_SLOWEST * alike[len(alike) * 9 // 10]:
                    self._dumped.add((pid, label))
                    threads = _dump(pid) if len(self._dumped) <= _MOST_DUMPS else []
                    self._journal.write("stuck", pid=pid, handle=handle, usual=alike[len(alike) // 2], threads=threads)
                    break


def find_py_spy() -> str | None:
    ours = os.pathsep.join([sysconfig.get_path("scripts"), os.path.dirname(sys.executable)])
    return shutil.which("py-spy", path=ours) or shutil.which("py-spy")


def _dump(pid: int) -> list[list[tuple[str, str, int]]]:
    """Each thread's frames, outermost first. py-spy does not pause the worker."""
    spy = find_py_spy() or "py-spy"
    with contextlib.suppress(OSError, subprocess.SubprocessError, ValueError, KeyError):
        command = [spy, "dump", "--nonblocking", "--json", "--full-filenames", "--pid", str(pid)]
        threads = json.loads(subprocess.run(command, capture_output=True, timeout=3, check=True).stdout)
        return [[(f["name"], f["filename"], f["line"]) for f in reversed(t["frames"][:200])] for t in threads[:200]]
    return []
