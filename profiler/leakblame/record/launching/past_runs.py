"""Ranks a server's earlier runs by how much each can tell about why the server keeps being restarted."""

from pathlib import Path
from typing import NamedTuple

from ...capture.format import journal
from ...capture.format.folder import read_manifest

_STANDS_OUT = 2
"""A run stands out from a crash loop if it lasted at least this many times as long as every later run.
The runs of a crash loop are all short, so the long one before them is the likeliest to show the cause."""


class Run(NamedTuple):
    started_at: float
    seconds: float
    has_failed: bool
    path: Path


def read(path: Path) -> Run:
    """Summarizes a capture.
    The run failed if its command failed without being told to stop, or if the recorder was killed too."""
    manifest, last = read_manifest(path), journal.last_entry(path)
    if not last:
        return Run(manifest.started_at, 0, True, path)
    has_failed = last["type"] != "finished" or bool(last.get("failed"))
    return Run(manifest.started_at, (last["time"] - manifest.started) / 1e9, has_failed, path)


def by_worth(runs: list[Run]) -> list[Run]:
    """Sorts the runs so that those most worth keeping come first.

    Failed runs that stand out come first, by how much they stand out: if there is a crash loop, one of them led to it.
    Next come the first failure of each series and the healthy runs that stand out. The rest follow, newest first.
    """
    runs, ranked, longest_later = sorted(runs, reverse=True), [], 0.0
    for age, run in enumerate(runs):
        times = run.seconds / longest_later if longest_later else 0
        is_first_failure = run.has_failed and not any(before.has_failed for before in runs[age + 1 : age + 2])
        if run.has_failed and times >= _STANDS_OUT:
            ranked.append((0, -times, run))
        else:
            ranked.append((1 if is_first_failure or times >= _STANDS_OUT else 2, age, run))
        longest_later = max(longest_later, run.seconds)
    return [run for *_, run in sorted(ranked)]
