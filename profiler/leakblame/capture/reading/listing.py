"""Chooses which processes' files to read, and how many rows of each."""

import contextlib
import os
from math import inf
from pathlib import Path

from ...linux import clock
from ..compaction import folding
from ..compaction.folding import Ended, Folded
from ..format import header, image_file
from ..format.folder import PROCESSES
from ..format.header import Header

MOST_FILES = 400
"""With more process files than this, a reader with bounded memory folds ended processes itself. Each file is given at
least `_LEAST_ROWS` rows, so many more files would break the bound on rows."""
_KEPT_OF_EACH_SORT = 32
"""How many ended processes of each sort are still read in full when the reader folds. See `folding.to_fold`."""
_BATCH = 5000
_LEAST_ROWS = 500


def start_ticks(pid: int | str) -> int | None:
    """When a running process started, in clock ticks. None if it has ended."""
    with contextlib.suppress(OSError, IndexError, ValueError):
        fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b") ")[2].split()
        return clock.start_ticks(int(fields[19])) if fields[0] != b"Z" else None
    return None


def names(folder: Path) -> list[str]:
    with contextlib.suppress(FileNotFoundError, NotADirectoryError):
        return sorted(name for name in os.listdir(folder / PROCESSES) if name.endswith(".lb"))
    return []


def fold(folder: Path, listed: list[str], folded: Folded, command: object, may_be_running: bool) -> list[str]:
    """Folds ended processes into `folded`, for a capture whose recorder did not. Returns the names of the files that
    are still to be read, and changes nothing on disk."""
    left, kept = set(listed), list[Ended]()
    batch: list[tuple[Path, Header]] = []
    pids = [name.partition("-")[0] for name in listed]
    for name, pid, next_pid in zip(listed, pids, [*pids[1:], ""], strict=True):
        if pid != str(command) and not (may_be_running and start_ticks(pid)):
            with contextlib.suppress(FileNotFoundError):
                found = header.read(path := folder / PROCESSES / name)
                batch += [(path, found)] if found else []
        if not next_pid or (len(batch) >= _BATCH and next_pid != pid):
            ended, batch = kept + folding.by_process(batch), []
            folded.add(going := folding.to_fold(ended, _KEPT_OF_EACH_SORT, inf, set()))
            left.difference_update(folded.names)
            kept = list(set(ended) - set(going))
    return sorted(left)


def rows_for_each(paths: list[Path], most_rows: float) -> float:
    """The limit on rows for each file that keeps all the files together within `most_rows`. What small files do not use
    is shared among the larger ones."""
    counts = []
    for path in paths if most_rows < inf else ():
        with contextlib.suppress(FileNotFoundError):
            counts.append(image_file.count_rows(path))
    for at, count in enumerate(sorted(counts)):
        if count > (share := most_rows / (len(counts) - at)):
            return max(share, _LEAST_ROWS)
        most_rows -= count
    return max(most_rows, *counts, _LEAST_ROWS)
