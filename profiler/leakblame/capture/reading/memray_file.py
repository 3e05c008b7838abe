"""Reads a memray capture, through memray's own reader, as one process with no requests."""

import os
from math import inf
from pathlib import Path
from typing import Any

import numpy as np

from ...errors import LeakblameError
from ..format.folder import Manifest
from ..format.layout import FORMAT, Kind
from ..model import EVENT, REQUEST, ROW, Capture, Process
from ..stacks import Frame, Stacks
from ..symbols.libraries import installed_package
from ..watched import Watched

_MAGICS = (b"memray", b"\x04\x22\x4d\x18")  # the second is LZ4, in which memray wraps a finished file


def is_one(path: Path) -> bool:
    if not path.is_file() or not os.access(path, os.R_OK):
        return False
    with open(path, "rb") as file:
        return file.read(6).startswith(_MAGICS)


def _stack(stacks: Stacks, record: Any, native: bool) -> int:
    node = 0
    for function, file, line in reversed(record.hybrid_stack_trace() if native else record.stack_trace()):
        is_python = not native or file.endswith(".py") or file.startswith(("<frozen", "<string"))
        interpreter = not is_python and (function.startswith(("_Py", "Py")) or "/Python/" in file or "Objects/" in file)
        if not interpreter:
            origin = ("python", installed_package(file)) if is_python else ("native", "")
            node = stacks.child(node, Frame(function, file, line or None, *origin))
    return node


def _read(path: Path, reader: Any, kinds: dict[int, Kind]) -> Capture:
    about, stacks = reader.metadata, Stacks()
    began = about.start_time.timestamp()
    # memray dates an allocation only by the memory snapshots, 10 ms apart, that it falls between.
    times = [max(snapshot.time / 1000 - began, 0) for snapshot in reader.get_memory_snapshots()]
    end = max(about.end_time.timestamp() - began, *times, 1e-3)
    times.append(end)
    rows = []
    for record in reader.get_temporal_allocation_records(merge_threads=True):
        stack, kind = _stack(stacks, record, about.has_native_traces), kinds.get(record.allocator, Kind.HEAP)
        for span in record.intervals:
            born = times[min(span.allocated_before_snapshot, len(times) - 1)]
            freed = span.deallocated_before_snapshot
            died = inf if freed is None else times[min(freed, len(times) - 1)]
            rows.append((born, died, span.n_bytes, 0, 0, stack, -1, 0, 1, kind, 0, 0, 0, 0, 0, 0))
    # The last moments are the script's return, which frees what it held.
    stopping = times[-2] if len(times) > 1 else end
    command = about.command_line.split() or ["python"]
    process = Process(about.pid, 0, 0, command, command[0], 0, True, end, 0, stopping=stopping, python=1)
    manifest = Manifest(FORMAT, 0, began, "", "", 1, 0, "memray")
    watched = Watched(command_pid=about.pid, finished=end)
    tables = np.array(rows, ROW), np.zeros(0, REQUEST), np.zeros(0, EVENT)
    return Capture(path, manifest, [process], *tables, [], stacks, watched, end=end)


def read(path: Path) -> Capture:
    try:
        import memray
    except ImportError:
        raise LeakblameError(
            f"{path} is a memray capture, and memray is needed to read it. Run: pip install memray"
        ) from None
    kinds = {int(one): Kind.PYTHON for one in memray.AllocatorType if one.name.startswith("PYMALLOC")}
    try:
        with memray.FileReader(path) as reader:
            capture = _read(path, reader, kinds | {int(memray.AllocatorType.MMAP): Kind.MMAP})
    except (OSError, ValueError, RuntimeError, NotImplementedError) as error:
        raise LeakblameError(f"memray cannot read {path}: {error}. Record it again without --aggregate.") from None
    return capture
