"""Turns a load test into a memory limit for a concurrency, or the other way round. docs/peaks.md gives the method."""

import bisect
from collections import defaultdict
from dataclasses import dataclass, field
from math import ceil
from typing import Literal, NamedTuple

import numpy as np

from ...capture.format.image import Array
from ...sizes import MIB
from ..analysis import Analysis
from ..ledger.devices import gpu_ledger
from ..peak_evidence import Peak
from ..stats.sums import rarely_exceeded
from ..tables.gpus import Gpu

Obstacle = Literal[
    "ran-out", "leak", "growing", "blind", "few-requests", "backlog", "garbage", "unrecorded", "no-figures"
]

MARGIN = 0.15
"""What is added to the estimate, for larger inputs than were seen, the allocator, and the program's own code."""
LEAST_REQUESTS = 30
MOST_CONCURRENCY = 100_000
CHANCE = 1e-4
"""How often the requests in flight may together hold more than is allowed for."""
_MOST_OVERHEAD = 2
"""The kernel is taken to charge at most this many times what requests hold. The rest of a peak is a fixed cost."""
_ROUNDING = 4 * MIB
_USUAL_CONTEXT = 512 * MIB
"""What a CUDA context is taken to use where NVML did not say."""
_REUSED = "free", "retention"
"""Findings with this reason or verdict are about memory that requests have freed, and that the next ones use again."""


class _Demand(NamedTuple):
    """What one request may hold in the processes of one job, and for how long in all each amount was held."""

    bytes: Array
    seconds: Array
    most: float

    def of(self, concurrency: int) -> float:
        """One request is always allowed to be the largest that was seen."""
        return self.most + rarely_exceeded(self.bytes, self.seconds, concurrency - 1, CHANCE) if concurrency else 0


@dataclass(frozen=True, kw_only=True)
class Model:
    """The memory that the host, or one GPU, needs for any number of requests at once."""

    gpu: Gpu | None
    obstacle: Obstacle | None = None
    base: float = 0
    """What it holds with no request in flight, with any peak that requests do not cause."""
    start_up: float = 0
    overhead: float = 1
    kept: float = 0
    """What the allocators keep of the peaks of the `seen` requests."""
    seen: int = 1
    """The most requests that each process had in flight, summed."""
    workers: int = 0
    """How many there are, if each takes one request at a time. More requests then need more of `each_worker`."""
    each_worker: float = 0
    capacity: float | None = None
    """The cgroup's limit, or what others leave of the GPU."""
    largest_body: float = 0
    demands: list[_Demand] = field(default_factory=list, repr=False)

    def by_requests(self, concurrency: int) -> float:
        held = self.overhead * sum(one.of(concurrency) for one in self.demands)
        held = max(held, self.kept + held * max(1 - self.seen / concurrency, 0))
        return held + self.each_worker * max(concurrency - self.workers, 0)

    def limit_for(self, concurrency: int) -> int:
        need = max(self.base + self.by_requests(concurrency), self.start_up)
        return ceil(need * (1 + MARGIN) / _ROUNDING) * _ROUNDING

    def concurrency_within(self, limit: float) -> int:
        return bisect.bisect_right(range(1, MOST_CONCURRENCY + 1), limit, key=self.limit_for)


def _obstacle(analysis: Analysis, gpu: Gpu | None, peaks: list[Peak]) -> Obstacle | None:
    findings = [one for one in analysis.findings if (one.kind == "device") == bool(gpu)]
    causes = {one.cause for one in peaks if one.phase == "serving" and one.is_notable}
    has_peaks = analysis.capture.manifest.format >= 3 and analysis.capture.manifest.mode != "memray"
    found: dict[Obstacle, object] = {
        "ran-out": any(one.verdict == "limit" for one in findings),
        "leak": any(one.verdict == "leak" for one in findings),
        "few-requests": sum(analysis.requests_by_label.values()) < LEAST_REQUESTS,
        "no-figures": not (has_peaks and analysis.rise and peaks) or analysis.capture.outside_requests is not None,
        "blind": any(spot.reason != "short" for spot in analysis.coverage.blind_spots),
        "growing": any(one.verdict == "undecided" and one.is_major and not one.full_size for one in findings),
        "backlog": "backlog" in causes,
        "garbage": "garbage" in causes,
        "unrecorded": "unrecorded" in causes or (not gpu and analysis.high_water and analysis.high_water.process),
    }
    return next((name for name, is_there in found.items() if is_there), None)


def _demands(analysis: Analysis, device: int | None, peaks: list[Peak]) -> list[_Demand]:
    """Requests of all labels are one mixture, in which each counts for as long as it was in flight. A step is dealt
    evenly to its members. A first request that loads what then stays is in the base already."""
    capture, by_job = analysis.capture, defaultdict(list)
    for own in (one for one in analysis.own_peaks if one.device == device):
        for cells in own.cells:
            is_a_load = (cells["count"] == 1) & (cells["left"] > cells["bytes"] / 2) & (own.count > len(cells))
            is_a_load &= cells["bytes"] > 2 * np.median(
                np.repeat(cells["bytes"] / cells["count"], cells["count"].clip(1, 99).astype(int))
            )
            by_job[capture.processes[cells["process"][0]].job, own.unit].append(cells[~is_a_load])
    found = []
    for cells in filter(len, map(np.concatenate, by_job.values())):
        members = np.where(cells["is_step"], np.maximum(cells["size"] / cells["count"], 1), 1)
        each = cells["bytes"] / cells["count"] / members
        found.append(_Demand(each, np.maximum(cells["nanoseconds"] * members, 1), float(each.max())))
    largest = max((one.cause_bytes for one in peaks if one.cause == "request"), default=0)
    if (lacking := largest - sum(one.most for one in found)) > 0:
        found.append(_Demand(np.zeros(1), np.ones(1), lacking))
    return found


def _one_at_a_time(analysis: Analysis, serving: list[int], gpu: Gpu | None) -> tuple[int, float]:
    """The number of workers and the bytes of one, if there are several and each took one request at a time."""
    capture, rise = analysis.capture, analysis.rise
    if len(serving) < 2 or any(capture.processes[at].most_in_flight > 1 for at in serving) or not rise:
        return 0, 0
    if gpu:
        use = gpu.use(rise.times[-1], np.array(serving))
        return len(serving), (use.tensors + use.other) / len(serving) + _USUAL_CONTEXT
    held = np.interp(rise.times[-1], *analysis.ledger.resident.charged(np.array(serving)))
    reused = sum(one.rise_bytes for one in analysis.findings if {one.reason, one.verdict} & {*_REUSED})
    return len(serving), max(float(held) - reused, 0) / len(serving)


def _resting(analysis: Analysis, gpu: Gpu | None) -> tuple[float, float, float | None]:
    """What is held with no request in flight, what the allocators keep beyond that, and the capacity."""
    assert analysis.rise
    if gpu:
        ledger = gpu_ledger(gpu, analysis.serving)
        parts = {name: size or 0 for name, size in ledger.parts.items()}
        context = max(parts["context"] + parts["unexplained"], 0) or _USUAL_CONTEXT * len(gpu.numbers)
        capacity = ledger.total_bytes and ledger.total_bytes - parts["other_processes"]
        return parts["tensors"] + parts["other"] + context, parts["cached"], capacity
    kept = sum(one.rise_bytes for one in analysis.findings if {one.reason, one.verdict} & {*_REUSED})
    to_come = sum(max(one.full_size.bytes - one.bytes, 0) for one in analysis.findings if one.full_size)
    return max(analysis.rise.charged[-1] - kept, analysis.rise.charged[0]) + to_come, kept, analysis.accounts().limit


def fit(analysis: Analysis, gpu: Gpu | None = None) -> Model:
    capture, peaks, device = analysis.capture, analysis.peaks_of(gpu), gpu.number if gpu else None
    if obstacle := _obstacle(analysis, gpu, peaks):
        return Model(gpu=gpu, obstacle=obstacle)
    is_there = analysis.serving.is_there_at_the_end
    serving = [
        at for at, one in enumerate(capture.processes) if one.requests and is_there[at] and not one.continues_requests
    ]
    seen = max(sum(capture.processes[at].most_in_flight for at in serving), 1)
    (base, kept, capacity), demands = _resting(analysis, gpu), _demands(analysis, device, peaks)
    # On a GPU a peak counts neither the context nor the cache.
    unlisted = base - sum(gpu.use(analysis.serving.tree_last, np.flatnonzero(is_there))[::2]) if gpu else 0
    while_serving = [one for one in peaks if one.phase == "serving"]
    apart = max((one.cause_bytes for one in while_serving if one.cause in ("load", "job")), default=0)
    highest = max((one.bytes - one.cause_bytes * (one.cause in ("load", "job")) for one in while_serving), default=0)
    held, above = sum(one.of(seen) for one in demands), max(highest + unlisted - base, kept)
    overhead = float(np.clip(above / max(held, 1), 1, _MOST_OVERHEAD))
    fixed = max(above - overhead * held, 0)
    workers, each_worker = _one_at_a_time(analysis, serving, gpu)
    return Model(
        gpu=gpu,
        base=base + apart + fixed,
        start_up=max((one.bytes + unlisted for one in peaks if one.phase == "start-up"), default=0),
        overhead=overhead,
        kept=max(kept - fixed, 0),
        seen=seen,
        workers=workers,
        each_worker=each_worker,
        capacity=capacity,
        largest_body=max((one.largest_size for one in analysis.own_peaks if one.unit == "request"), default=0),
        demands=demands,
    )
