"""Cuts a capture down to a part of its run, for --since and --until.

The capture then reads as if the recording had been detached at the end of that part. Blocks from before its start are
kept, since they tell how long each line's blocks live.
"""

import time
from math import inf

import numpy as np

from ...errors import LeakblameError
from ..format.folder import Manifest
from ..format.image import Array
from ..format.layout import Outcome
from ..model import Capture, Counts, Process
from ..scope import Scope, seconds_into_run


def bounds(scope: Scope, manifest: Manifest, length: float) -> tuple[float, float]:
    """The start and end of the part that `scope` asks for, in seconds into the run. They are 0 and infinity where
    nothing is cut."""
    if not scope.is_a_part:
        return 0, inf
    since = 0.0 if scope.since is None else seconds_into_run(scope.since, manifest.started_at, length)
    until = inf if scope.until is None else seconds_into_run(scope.until, manifest.started_at, length)
    if max(since, 0) >= min(until, length):
        first, last = (
            time.strftime("%Y-%m-%d %H:%M:%S %z", time.localtime(manifest.started_at + at)) for at in (0, length)
        )
        cause = "--since is not before --until" if since >= until else "nothing was recorded in that time"
        raise LeakblameError(f"{cause}. The capture runs from {first} to {last}.")
    return max(since, 0), until if until < length else inf


def counts_within(counts: Counts, since: float, until: float) -> Counts:
    ends = np.clip([since, until], counts.time[0], counts.time[-1])
    times = np.concatenate([ends[:1], counts.time[(counts.time > ends[0]) & (counts.time < ends[1])], ends[1:]])
    totals = [np.interp(times, counts.time, total) for total in counts[1:]]
    return Counts(times, *(total - total[0] for total in totals))


def _cut_counts(process: Process, since: float, until: float) -> None:
    cut = {label: counts_within(counts, since, until) for label, counts in process.counts.items()}
    process.counts = {label: counts for label, counts in cut.items() if counts.total[-1]}
    served = round(sum(counts.total[-1] for counts in process.counts.values()))
    process.steps, process.requests = round(process.steps * served / max(process.requests, 1)), served
    if served:
        lasts = (counts.last_end for counts in process.counts.values())
        process.first_request, process.last_request = max(process.first_request, since), float(max(lasts))
    else:
        process.first_request = process.last_request = inf


def _cut_process(process: Process, since: float, until: float) -> None:
    _cut_counts(process, since, until)
    process.gaps = [gap for gap in process.gaps if gap.end > since and gap.start < until]
    process.stopping = process.stopping if process.stopping <= until else inf
    if until < inf and (process.ended > until):
        process.ended, process.exit_code, process.running, process.detached = inf, None, False, True


def _as_at(rows: Array, until: float) -> Array:
    rows = rows[rows["born"] <= until]
    rows["died"][rows["died"] > until] = inf
    return rows


def cut(capture: Capture, since: float, until: float) -> None:
    """Cuts the capture in place. The caller must already have left out the journal's entries after `until`, and the
    processes that did not run in this part."""
    capture.since, capture.until, watched = since, until, capture.watched
    for process in capture.processes:
        _cut_process(process, since, until)
    for program in capture.folded:
        program.counts = {label: counts_within(counts, since, until) for label, counts in program.counts.items()}
    if until < inf:
        capture.rows, capture.events = _as_at(capture.rows, until), capture.events[capture.events["time"] <= until]
        later = capture.requests["ended"] > until
        # A request that had not yet begun must not seem to be in flight.
        is_in_flight = later & (capture.requests["began"] <= until)
        capture.requests["ended"][is_in_flight], capture.requests["outcome"][is_in_flight] = inf, Outcome.IN_FLIGHT
        watched.finished = watched.last = until
    for name in ("samples", "cgroup", "jvm", "shm_fill", "gpu", "connections", "tmpfs", "high_water"):
        setattr(watched, name, getattr(watched, name)[getattr(watched, name)["time"] >= since])
    # What workers have copied is measured seldom, so the last reading before the part may be the only one.
    times = watched.shares["time"]
    watched.shares = watched.shares[times >= times[times <= since].max(initial=0)]
    watched.snapshots = [one for one in watched.snapshots if one.time >= since]
    watched.stuck = [one for one in watched.stuck if one.time >= since]
