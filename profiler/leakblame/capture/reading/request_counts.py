"""A process's labels, and its counts of requests over time."""

from math import inf

import numpy as np

from ..compaction.folding import Program
from ..format.image import Array
from ..model import ENDINGS, Counts, FoldedProgram, Process

_UNKNOWN = "batch"
_OUTCOMES = "ok", "error", "aborted"


def names_by_key(tables: list[Array]) -> dict[int, bytes]:
    return {key: name for labels in tables for key, name in labels[["key", "name"]].tolist() if key and name}


def names_of(labels: Array, by_key: dict[int, bytes]) -> list[str]:
    """The name of each label. A label with no name belongs to another process, and is looked up in `by_key`.

    Format 1 has no keys, and two labels that were cut short may have the same name. The later one then gets a number.
    """
    names, seen = list[str](), set[str]()
    for key, raw in labels[["key", "name"]].tolist():
        name = (raw or by_key.get(key, b"")).decode(errors="replace") or _UNKNOWN * bool(key)
        names.append(f"{name} ({len(names) + 1})" if name in seen and not key else name)
        seen.add(name)
    return names


def by_label(by_number: dict[int, Counts], label_of: Array) -> dict[int, Counts]:
    """Converts counts by a process's label numbers to counts by the capture's labels. Labels with the same name are
    summed, which happens when a segment of their paths turned out to be an ID or other data."""
    found: dict[int, Counts] = {}
    for number, counts in by_number.items():
        if before := found.get(label := int(label_of[number])):
            times = np.union1d(before.time, counts.time)
            sums = (
                np.interp(times, before.time, first) + np.interp(times, counts.time, second)
                for first, second in zip(before[1:], counts[1:], strict=True)
            )
            counts = Counts(np.append(times[0], times), *(np.append(0.0, one) for one in sums))
        found[label] = counts
    return found


def add_uncounted(process: Process, labels: Array, numbers: Array, requests: Array) -> None:
    """Adds to the counts of `process` and `labels` the requests that ended, but that the shim did not get to count.
    `numbers` has each one's label, numbered from 1."""
    if len(numbers):
        has_label = (numbers > 0) & (numbers <= len(labels))
        for name, outcome in zip(_OUTCOMES, ENDINGS, strict=True):
            np.add.at(labels[name], numbers[has_label & (requests["outcome"] == outcome)] - 1, 1)
        process.requests += len(numbers)
        counted_until = process.last_request if process.last_request < inf else 0
        process.last_request = max(counted_until, float(requests["ended"].max()))


def over_time(process: Process, labels: Array, ticks: Array, tick_times: Array) -> dict[int, Counts]:
    """The running counts of requests, by label number. A tick lists only the labels whose counts changed, so each count
    is taken to be flat until the tick before the one that lists it."""
    if process.first_request == inf or process.last_request == inf:
        return {}
    times = np.maximum.accumulate(np.nan_to_num(tick_times, posinf=0))
    moments, found = np.unique([process.first_request, *times]), {}
    for number, label in enumerate(labels, 1):
        mine = (ticks["label"] == number) & (times <= process.last_request)
        at = np.append(times[mine], process.last_request)
        before = moments[np.maximum(np.searchsorted(moments, at) - 1, 0)]
        totals = (np.concatenate([[0], ticks[name][mine], [label[name]]]).astype(float) for name in _OUTCOMES)
        counts = Counts(
            np.maximum.accumulate(np.column_stack([before, at]).ravel()),
            *(np.maximum.accumulate(np.repeat(total, 2)[1:-1]) for total in totals),
        )
        if counts.total[-1]:
            found[number] = counts
    return found


def of_folded(program: Program, labels: dict[str, int], origin: int) -> FoldedProgram:
    """A folded program with its counts over time.
    Each span's requests are spread evenly over it. New labels are added to `labels`."""
    starts = np.array([(span.start - origin) / 1e9 for span in program.spans])
    ends = np.maximum([(span.end - origin) / 1e9 for span in program.spans], starts + 1e-6)
    times = np.unique([*starts, *ends])
    passed = np.clip((times[:, None] - starts) / (ends - starts), 0, 1)
    found = {}
    for name in dict.fromkeys(name for span in program.spans for name in span.counts):
        totals = passed @ np.array([span.counts.get(name, [0, 0, 0]) for span in program.spans], float)
        found[labels.setdefault(name or _UNKNOWN, len(labels))] = Counts(times, *totals.T)
    return FoldedProgram(program.executable, program.continues_requests, program.processes, program.failed, found)
