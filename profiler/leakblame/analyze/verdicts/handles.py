"""Threads and descriptors that pile up. The watcher has their counts, and the shim the stacks that made them."""

from collections.abc import Iterator

import numpy as np

from ...capture.format.image import Array
from ...capture.format.layout import Event
from ..evidence import Handles
from ..finding import Finding
from ..stats.trend import lowest_from_then_on
from ..tables import blame
from ..tables.lifetimes import Lifetimes
from ..tables.progress import Axes
from .watched import commonest_stack, keeps_rising, rate_between

_EVENTS = {"threads": Event.THREAD, "descriptors": Event.DESCRIPTOR}
_LEAST_GROWTH = {"threads": 48, "descriptors": 128}
"""The least growth that is reported: more than the thread pools and connection pools of common servers come to."""
_MOST_SHOWN = 4


def _of_process(lifetimes: Lifetimes, axes: Axes, index: int, samples: Array, what: str) -> Finding | None:
    capture, time = lifetimes.capture, samples["time"]
    floor = lowest_from_then_on(samples[what])
    growth = float(floor[-1] - floor[0])
    since = max(int(np.searchsorted(floor, floor[0] + growth / 16)) - 1, 0)
    if growth < _LEAST_GROWTH[what] or not keeps_rising(time[since:], floor[since:]):
        return None
    events = capture.events[(capture.events["type"] == _EVENTS[what]) & (capture.events["process"] == index)]
    maker = commonest_stack(lifetimes, events[events["time"] > time[since]])
    rate = rate_between(axes, time[since], time[-1], float(floor[-1] - floor[since]))
    evidence = Handles(
        process=capture.processes[index],
        first=round(floor[0]),
        last=round(floor[-1]),
        per_request=rate.per_request.value if rate.per_request else None,
        per_second=rate.per_second or 0,
    )
    stack = capture.stacks.path(maker)
    return Finding(
        verdict="undecided",
        reason=what,
        evidence=evidence,
        pids=(capture.processes[index].pid,),
        stack=tuple(blame.shown(stack)),
        site=blame.site_of(stack),
    )


def find_handles(lifetimes: Lifetimes, axes: Axes) -> Iterator[Finding]:
    """Findings for processes whose threads or descriptors keep rising.
    They are `undecided`, as those are not memory, and clients that stay connected look the same."""
    capture, serving, everything = lifetimes.capture, lifetimes.serving, lifetimes.capture.watched.samples
    for what in _EVENTS:
        found = []
        for index in np.flatnonzero(serving.lasting).tolist():
            end = serving.last[index] if np.isfinite(serving.first[index]) else serving.holding[index]
            during = (everything["time"] >= serving.ready[index]) & (everything["time"] <= end)
            samples = everything[during & (everything["pid"] == capture.processes[index].pid)]
            # The last may have been read as the process was closing them all.
            if len(samples) > 1 and (finding := _of_process(lifetimes, axes, index, samples[:-1], what)):
                found.append(finding)
        yield from found[:_MOST_SHOWN]
