"""A server may run a DataLoader before it serves, as when it builds an index. Those batches are start-up's work."""

from math import inf

import numpy as np

from ..format.layout import Outcome
from ..labels import is_batch_of_a_loop
from ..model import Capture, Counts

_LEAST_SERVED = 16
"""Fewer requests, in less time than the loop took, only round off a batch job."""


def _began(counts: Counts) -> float:
    return float(counts.time[max(int(np.argmax(counts.total > 0)) - 1, 0)])


def settle(capture: Capture) -> None:
    """If every batch had ended before the first request of another kind did, the batches cease to be requests."""
    loops = [at for at, label in enumerate(capture.labels) if is_batch_of_a_loop(label)]
    counts = [pair for process in capture.processes for pair in process.counts.items()]
    served = [one for label, one in counts if label not in loops]
    if not loops or not served:
        return
    first_end = min(float(one.time[np.argmax(one.total > 0)]) for one in served)
    if any(one.last_end > first_end for label, one in counts if label in loops):
        return
    began = min(_began(one) for _, one in counts)
    is_brief = max(one.last_end for one in served) - first_end < first_end - began
    if is_brief and sum(one.total[-1] for one in served) < _LEAST_SERVED:
        return
    requests, is_batch = capture.requests, np.isin(capture.requests["label"], loops)
    with_batches = set(requests["process"][is_batch].tolist())
    for index, process in enumerate(capture.processes):
        if index not in with_batches and process.counts.keys().isdisjoint(loops):
            continue
        process.counts = {label: one for label, one in process.counts.items() if label not in loops}
        process.requests = round(sum(one.total[-1] for one in process.counts.values()))
        kept = requests["began"][(requests["process"] == index) & ~is_batch]
        process.first_request = min([*map(_began, process.counts.values()), float(kept.min(initial=inf))])
        process.last_request = process.last_request if process.counts else inf
    capture.rows["request"][np.append(is_batch, False)[capture.rows["request"]]] = -1
    is_left_open = is_batch & (requests["outcome"] == Outcome.IN_FLIGHT)
    requests["ended"][is_left_open], requests["outcome"][is_left_open] = requests["began"][is_left_open], Outcome.OK
