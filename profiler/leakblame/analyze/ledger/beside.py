"""What the kernel charges beyond the anonymous memory that the watcher's cheap samples show."""

import numpy as np

from ..finding import Level
from .entries import Entry, Ledger


def _steadied(ledger: Ledger, values: list[float]) -> Level:
    """A level from a value for each entry. A snapshot takes time, in which a temporary buffer may come or go, so each
    is the median of itself and its neighbours."""
    padded = np.pad(values or [0.0], 1, "edge")
    times = np.array([entry.time for entry in ledger.entries] or [0.0])
    return Level(times, np.median([padded[:-2], padded[1:-1], padded[2:]], axis=0))


def outside_the_samples(ledger: Ledger) -> Level:
    """What the snapshots show in the processes, and the samples' anonymous bytes lack."""

    def outside(entry: Entry) -> float:
        return sum(
            one.jvm + one.pieces["bytes"][one.pieces["role"] == "shared"].sum() for one in entry.snapshot.processes
        )

    return _steadied(ledger, [*map(outside, ledger.entries)])


def beside_the_processes(ledger: Ledger) -> dict[str, Level]:
    """What a cgroup is charged for beyond the processes' own pages, if it holds only the tree. By part of the
    ledger."""

    # In a PID namespace, cgroup v1 does not list the other processes that it holds.
    first = ledger.first
    is_its_own = bool(
        first
        and first.source == "cgroup"
        and first.parts["unexplained"] < (first.charged - first.parts["page_cache"]) / 2
    )

    def beside(entry: Entry, part: str) -> float:
        in_processes = sum(parts[part] for parts in entry.processes.values())
        tables = sum(one.page_tables for one in entry.snapshot.processes) if part == "kernel" else 0
        # The shim's files are in `leakblame`, and for a cgroup in the page cache too. `unexplained` has made up for
        # that.
        files = sum(one.own for one in entry.snapshot.processes) if part == "unexplained" else 0
        return entry.parts[part] - in_processes - tables + files if is_its_own else 0

    parts = "kernel", "leakblame", "unexplained"
    return {part: _steadied(ledger, [beside(entry, part) for entry in ledger.entries]) for part in parts}
