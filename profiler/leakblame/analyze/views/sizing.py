"""Turns a load test into a memory limit for a concurrency, or the other way round. docs/peaks.md gives the method."""

import bisect
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping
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
        "no-figures": not (has_peaks and analysis.rise and analysis.ledger.last and peaks)
        or analysis.capture.outside_requests is not None,
        "blind": any(spot.reason != "short" for spot in analysis.coverage.blind_spots),
        "growing": any(one.verdict == "undecided" and one.is_major and not one.full_size for one in findings),
        "backlog": "backlog" in causes,
        "garbage": "garbage" in causes,
    }
    return next((name for name, is_there in found.items() if is_there), None)


def _is_work_for_requests(peak: Peak, peaks: list[Peak]) -> bool:
    """Work that is done for a request in another process or thread is not marked as that request's. If it is at every
    peak of a load test, each request is taken to need it."""
    serving = [one for one in peaks if one.phase == "serving"]
    is_regular = len(serving) > 2 and all(one.cause == "job" and one.in_flight for one in serving)
    return peak.cause == "helpers" or (is_regular and peak.phase == "serving")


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
    # The kept peaks were measured, so what they show that these lack is added.
    largest = max((one.cause_bytes for one in peaks if one.cause == "request"), default=0)
    if (lacking := largest - sum(one.most for one in found)) > 0:
        found.append(_Demand(np.zeros(1), np.ones(1), lacking))
    each = [0.0]
    for peak in peaks:
        if peak.cause == "concurrency":
            each.append((peak.cause_bytes - sum(one.of(peak.in_flight) for one in found)) / max(peak.in_flight, 1))
        elif _is_work_for_requests(peak, peaks):
            each.append(peak.cause_bytes / min(peak.helpers or peak.in_flight, peak.in_flight))
    return [*found, _Demand(np.array([max(each)]), np.ones(1), max(each))]


def _without_traffic(analysis: Analysis, parts: Mapping[str, float], processes: Collection[int]) -> tuple[float, float]:
    """Splits these processes' `parts` of the last snapshot into what they would hold with no request in flight, and
    what the allocators keep of earlier requests. What was free before serving may be of no use to a request."""
    ledger = analysis.ledger
    assert ledger.last and analysis.rise
    measured = {analysis.capture.process_at(seen.pid, seen.time): seen for seen in ledger.last.snapshot.processes}
    until = analysis.rise.times[-1]
    in_flight = sum(ledger.splitter.in_flight(at, measured[at], until) for at in processes if at in measured)
    earlier = [one for one in ledger.entries if one.time < analysis.serving.tree_first][-1:]
    free, was_free = (
        sum(
            own["kept_heap"] + own["kept_python"]
            for one in entries
            for at, own in one.processes.items()
            if at in processes
        )
        for entries in ([ledger.last], earlier)
    )
    kept = max(free - was_free, 0)
    return sum(parts.values()) - in_flight - kept, kept


def _one_at_a_time(analysis: Analysis, serving: list[int], gpu: Gpu | None) -> tuple[int, float]:
    """The number of workers and the bytes of one, if there are several and each took one request at a time."""
    capture, last = analysis.capture, analysis.ledger.last
    if len(serving) < 2 or any(capture.processes[at].most_in_flight > 1 for at in serving) or not last:
        return 0, 0
    # A light load may have left some of them idle.
    kinds = {(capture.processes[at].ppid, *capture.processes[at].command) for at in serving}
    there = (capture.processes[at] for at in np.flatnonzero(analysis.serving.is_there_at_the_end))
    workers = sum((one.ppid, *one.command) in kinds for one in there)
    if gpu:
        use = gpu.use(analysis.serving.tree_last, np.array(serving))
        return workers, (use.tensors + use.other) / len(serving) + _USUAL_CONTEXT
    parts: Counter[str] = sum((last.processes.get(at, Counter()) for at in serving), Counter())
    return workers, _without_traffic(analysis, parts, serving)[0] / len(serving)


def _resting(analysis: Analysis, gpu: Gpu | None) -> tuple[float, float, float | None]:
    """What is held with no request in flight, what the allocators keep beyond that, and the capacity."""
    if gpu:
        ledger = gpu_ledger(gpu, analysis.serving)
        sizes = {name: size or 0 for name, size in ledger.parts.items()}
        context = max(sizes["context"] + sizes["unexplained"], 0) or _USUAL_CONTEXT * len(gpu.numbers)
        capacity = ledger.total_bytes and ledger.total_bytes - sizes["other_processes"]
        # A pool gives its cache back before it fails.
        return sizes["tensors"] + sizes["other"] + context, 0, capacity
    last, accounts = analysis.ledger.last, analysis.accounts()
    assert last and analysis.rise
    # A snapshot may be long before the end, and may have a heap walk's copy in what is unexplained.
    own = sum(parts["unexplained"] for parts in last.processes.values())
    parts = last.parts | {"page_cache": 0, "unexplained": own}
    held, kept = _without_traffic(analysis, parts, last.processes)
    since = np.diff([accounts.pool.kept_by_site(time).sum() for time in (last.time, analysis.rise.times[-1])])[0]
    on_a_tmpfs = sum(one.bytes for one in analysis.findings if one.reason == "files")
    to_come = sum(max(one.full_size.bytes - one.bytes, 0) for one in analysis.findings if one.full_size)
    return held + max(since, 0) + on_a_tmpfs + to_come, kept, accounts.limit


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
    if len(serving) > 1 and all(one.in_flight < seen for one in while_serving):
        # Nothing shows that a request can use what an idle worker keeps. A block with a mapping of its own cannot.
        base, kept = base + kept, 0
    own = [
        one.cause_bytes * (one.cause in ("load", "job") and not _is_work_for_requests(one, peaks))
        for one in while_serving
    ]
    apart = max(own, default=0)
    highest = max((one.bytes - size for one, size in zip(while_serving, own, strict=True)), default=0)
    start_up = max((one.bytes + unlisted for one in peaks if one.phase == "start-up"), default=0)
    unrecorded = max((one.cause_bytes for one in while_serving if one.cause in ("unrecorded", "folded")), default=0)
    if not gpu and (mark := analysis.high_water) and mark.unexplained_bytes:
        if mark.phase == "start-up":
            start_up = max(start_up, mark.bytes)
        else:
            highest, unrecorded = mark.bytes - apart, max(unrecorded, mark.unexplained_bytes)
    held, above = sum(one.of(seen) for one in demands), max(highest + unlisted - base, kept)
    if unrecorded > held:
        return Model(gpu=gpu, obstacle="unrecorded")
    overhead = float(np.clip(above / max(held, 1), 1, _MOST_OVERHEAD))
    fixed = max(above - overhead * held, 0)
    # Several workers may each have served without ever all doing so together, and the last snapshot may be old. So the
    # base is also at least what any peak had beyond its own requests, and beyond what is known to be free.
    beyond_requests = [
        one.bytes + unlisted - size - kept - overhead * sum(demand.of(one.in_flight) for demand in demands)
        for one, size in zip(while_serving, own, strict=True)
        if one.time <= analysis.serving.tree_last
    ]
    workers, each_worker = _one_at_a_time(analysis, serving, gpu)
    return Model(
        gpu=gpu,
        base=max([base + fixed, *beyond_requests]) + apart,
        start_up=start_up,
        overhead=overhead,
        kept=max(kept - fixed, 0),
        seen=seen,
        workers=workers,
        each_worker=each_worker,
        capacity=capacity,
        largest_body=max((one.largest_size for one in analysis.own_peaks if one.unit == "request"), default=0),
        demands=demands,
    )
