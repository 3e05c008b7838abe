"""The verdict `retention`: the program has freed memory, and its allocator has not given it back."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace
from math import inf

import numpy as np

from ...capture.format.image import Array
from ...capture.format.layout import Kind
from ...capture.model import Process
from ...capture.watched import Residency, unused_bytes
from ...sizes import MIB
from ..evidence import Growth, Retention
from ..finding import Amount, Finding, Level
from ..ledger.entries import Ledger
from ..stats.grouping import joined
from ..tables import blame
from ..tables.cycles import cycles_of
from ..tables.lifetimes import TIME_TO_TOUCH, Lifetimes, weights
from ..tables.pages import Pages
from ..tables.serving import Serving

LEAST_BYTES = 32 * MIB
"""The least growth in an allocator's free memory that is reported. Every allocator keeps some for reuse."""
LEAST_SHARE = 0.2
"""The least share of the process's anonymous memory that is reported as retained, unless it comes to `_PLENTY`."""
_PLENTY = 512 * MIB
"""This much is reported whatever its share, so that a large model in the process does not hide it."""
_WINDOW = MIB
"""The heap is cut into windows of this size, to look for live blocks that are scattered through free space."""
_LAST_MOMENT = 0.8
"""The length of a process's last moment, in seconds. What is freed within it is not counted as retained."""
_STANDARD_ERRORS = 4
"""Free memory is resident memory minus the sampled live bytes, so its growth must be this many times the sampling
error."""
_FREED_AT_THE_END = 0.9
"""There is no finding if over this share of the growth was freed in the process's last moment."""
_SPARSE = 0.25
"""A window is sparse if its live blocks fill under this share of its resident bytes."""
_LEAST_PINNED_WINDOWS = 4
"""A site is named as pinning free memory only if it has blocks in this many sparse windows."""
_PINNING_SHARE = 0.7
"""This share of the site's blocks must also be in sparse windows, or it may just have blocks everywhere."""
_IN_STEP = 0.9
"""The least correlation between free and live bytes for them to be growing in step. One sudden rise beside steady
growth gives at most 0.87."""
_AFTER_START_UP = 0.25
"""That is measured after this share of the run, as both rise in start-up, whose end only a request shows."""
_SINCE_THEN = 0.2
"""The least share of the growth that must have come since then."""
_LEAST_SAMPLES = 5
"""The fewest samples in which a correlation is believed."""
_LEAST_CACHE = 0.1
"""Pinning blocks with under this share of the free bytes are a few strays, and no cache."""
_LEAST_CACHE_ROWS = 8
"""The fewest sampled blocks that show where in the heap a cache lies."""
_GLIBC_HEAP = 64 * MIB
"""The size and alignment of each heap of a glibc thread arena."""


def _allocator(process: Process) -> str:
    return next((name for name in ("jemalloc", "tcmalloc", "mimalloc") if name in process.allocator), "glibc")


def _before_teardown(serving: Serving, index: int) -> float:
    """The last time at which retention is measured. What a teardown frees counts as kept, so it is not also free."""
    has_a_teardown = serving.holding[index] < serving.stop[index]
    return float(min(serving.intact[index], serving.holding[index] if has_a_teardown else inf))


def _at_end(lifetimes: Lifetimes, index: int, time: float, parts: Counter[str]) -> tuple[float, float]:
    """Returns the bytes that the allocators keep free, and the process's anonymous bytes, at the end of serving.
    Snapshots are rare, so the last one is brought up to date with the cheap samples taken since."""
    process, samples = lifetimes.capture.processes[index], lifetimes.capture.watched.samples
    end = max(_before_teardown(lifetimes.serving, index), time)
    samples = samples[(samples["pid"] == process.pid) & (samples["time"] <= end)]
    idle, total = parts["kept_heap"] + parts["kept_python"], parts.total()
    if len(samples) < 2 or samples["time"][-2] < time:
        return idle, total
    then, now = samples[np.argmin(abs(samples["time"] - time))], samples[-2:]
    live, live_then = now["heap"] + now["python"], then["heap"] + then["python"]
    at_least = idle - np.maximum(then["anonymous"] - now["anonymous"], 0) - np.maximum(live - live_then, 0)
    if not (process.forked or process.attached or parts["jvm"]):
        other = total - idle - parts["heap"] - parts["python"] + np.maximum(now["mmap"] - then["mmap"], 0)
        # The ledger counts blocks as the allocator rounds them, and the samples as they were asked for.
        rounding = max(parts["heap"] + parts["python"] - live_then, 0)
        at_least = np.maximum(at_least, now["anonymous"] - live - rounding - other)
    return float(at_least.min()), float(now["anonymous"][-1])


def _freed_at_the_last_moment(lifetimes: Lifetimes, index: int) -> float:
    """The bytes that the process freed just before its end.
    What an allocator has had no time to give back, and what a program frees as it returns, is not retained."""
    samples, end = lifetimes.capture.watched.samples, _before_teardown(lifetimes.serving, index)
    samples = samples[(samples["pid"] == lifetimes.capture.processes[index].pid) & (samples["time"] <= end)]
    unused = unused_bytes(samples)
    first = max(int(np.searchsorted(samples["time"], end - _LAST_MOMENT, "right")) - 1, 0)
    is_recent = len(samples) and samples["time"][first] > end - 2 * _LAST_MOMENT
    return float(unused[first:].max() - unused[first]) if is_recent else 0.0


def _idle_when_ready(lifetimes: Lifetimes, index: int, history: list[tuple[float, Counter[str]]]) -> float:
    """The free bytes that the allocators kept when start-up was over.
    They are taken from the next snapshot, less what the cheap samples show was added in between."""
    ready, samples = lifetimes.serving.ready[index], lifetimes.capture.watched.samples
    time, parts = next(((at, parts) for at, parts in history if at >= ready), history[-1])
    samples = samples[samples["pid"] == lifetimes.capture.processes[index].pid]
    unused = unused_bytes(samples)
    # Not from the last sample before `ready`: on a busy machine, much of start-up may have come after it.
    between = unused[(samples["time"] >= ready) & (samples["time"] <= time + 0.05)]
    added = max(between[-1] - between[0], 0) if len(between) else 0
    return float(parts["kept_heap"] + parts["kept_python"] - (added if time - ready > 0.5 else 0))


def _rises_with_the_heap(lifetimes: Lifetimes, index: int, grown: float) -> bool:
    samples, end = lifetimes.capture.watched.samples, lifetimes.serving.holding[index]
    samples = samples[(samples["pid"] == lifetimes.capture.processes[index].pid) & (samples["time"] <= end)]
    ready = lifetimes.serving.ready[index]
    samples = samples[samples["time"] >= ready + _AFTER_START_UP * (end - ready)]
    unused, live = unused_bytes(samples), samples["heap"] + samples["python"]
    if len(samples) < _LEAST_SAMPLES or min(unused[-1] - unused[0], live[-1] - live[0]) < _SINCE_THEN * grown:
        return False
    return bool(np.corrcoef(unused, live)[0, 1] >= _IN_STEP)


def _pins(lifetimes: Lifetimes, ledger: Ledger, index: int, kind: Kind) -> Array:
    """The rows of a site whose few blocks lie scattered through space that is otherwise free, if there is one."""
    entry = next(entry for entry in reversed(ledger.entries) if index in entry.processes)
    seen = next(one for one in entry.snapshot.processes if one.pid == lifetimes.capture.processes[index].pid)
    rows = ledger.splitter.live_rows(index, seen.time)
    rows = rows[(rows["kind"] == kind) & (rows["size"] < _WINDOW / 8)]
    windows, window = np.unique(rows["address"] // _WINDOW, return_inverse=True)
    resident = Pages(seen.pieces).resident(windows * _WINDOW, np.full(len(windows), _WINDOW))
    sparse = (np.bincount(window, weights(rows), len(windows)) < _SPARSE * resident)[window]
    site = lifetimes.blame.site_of[rows["stack"]]
    spread = np.bincount(np.unique(site[sparse].astype(np.int64) << 32 | window[sparse]) >> 32, minlength=1)
    is_pinning = spread.max() >= _LEAST_PINNED_WINDOWS and sparse[site == spread.argmax()].mean() >= _PINNING_SHARE
    return np.asarray(rows[(site == spread.argmax()) & is_pinning])


def _fills_thread_arenas(pieces: Array) -> bool:
    """Whether glibc has several thread arenas that each hold a few MiB, so that limiting arenas may help."""
    heaps = pieces[pieces["role"] == "malloc"]
    by_heap = np.bincount(np.unique(heaps["start"] // _GLIBC_HEAP, return_inverse=True)[1], heaps["bytes"])
    return bool((heaps["start"] % _GLIBC_HEAP == 0).sum() >= 2 and (by_heap > 4 * MIB).sum() >= 3)


def _lasting(lifetimes: Lifetimes) -> list[Process]:
    return [
        one
        for one, lasts in zip(lifetimes.capture.processes, lifetimes.serving.lasting, strict=True)
        if lasts and not one.replaced_by_exec
    ]


def _history(lifetimes: Lifetimes, ledger: Ledger, index: int) -> list[tuple[float, Counter[str]]]:
    """The process's parts of the ledger up to its teardown, or nothing if it is not known which memory is free."""
    process, stop = lifetimes.capture.processes[index], lifetimes.serving.end[index]
    until = intact if (intact := _before_teardown(lifetimes.serving, index)) < stop else stop + 0.5
    is_known = process.recorded and sum(gap.missed_bytes for gap in process.gaps) <= LEAST_BYTES / 2
    return [(time, parts) for time, parts in ledger.of_process(index) if time <= until and is_known]


def _new_or_in_flight(lifetimes: Lifetimes, index: int, seen: list[Residency]) -> Array:
    """For each measurement of the process, the bytes of its heap that may not have been filled yet."""
    rows = np.flatnonzero((lifetimes.process == index) & (lifetimes.kind == Kind.HEAP))
    settled, died, weight = lifetimes.born[rows] + TIME_TO_TOUCH, lifetimes.died[rows], lifetimes.weight[rows]
    return np.array([max(one.heap - weight[(settled < one.time) & (died > one.time)].sum(), 0) for one in seen])


def free_level(lifetimes: Lifetimes, ledger: Ledger, index: int) -> Level:
    """What the process's allocators keep free, over time. The cheap samples have how much is not live, and the
    snapshots how much of that is something else."""
    samples = lifetimes.capture.watched.samples[ledger.resident.process == index]
    history = _history(lifetimes, ledger, index)
    if not history or not len(samples):
        return Level(np.zeros(1), np.zeros(1))
    times, unused = np.array([time for time, _ in history]), unused_bytes(samples)
    free = np.array([parts["kept_heap"] + parts["kept_python"] for _, parts in history], float)
    if history[-1][1]["jvm"]:
        return Level(times, free)
    pid = lifetimes.capture.processes[index].pid
    measured = {entry.time: one for entry in ledger.entries for one in entry.snapshot.processes if one.pid == pid}
    seen = [measured[time] for time in times.tolist()]
    other = np.array([one.anonymous()[0] - one.heap for one in seen]) - free
    other -= np.interp(times, samples["time"], samples["python"])
    # A block that was still being filled lowers this for the moment, and says nothing of the samples around it.
    other = np.minimum(np.maximum.accumulate(other), other + _new_or_in_flight(lifetimes, index, seen))
    return Level(samples["time"], np.maximum(unused - np.interp(samples["time"], times, other), 0))


def _of_process(lifetimes: Lifetimes, ledger: Ledger, index: int) -> Finding | None:
    process, ready = lifetimes.capture.processes[index], lifetimes.serving.ready[index]
    if not (history := _history(lifetimes, ledger, index)):
        return None
    time, parts = history[-1]
    idle, total = _at_end(lifetimes, index, time, parts)
    # What start-up left free is no growth.
    grown = idle - (_idle_when_ready(lifetimes, index, history) if ready > process.started else 0)
    rows = ledger.splitter.live_rows(index, time)
    noise = float(np.sqrt((weights(rows) ** 2 * (1 - 1 / rows["scale"])).sum()))
    if grown < max(LEAST_BYTES, _STANDARD_ERRORS * noise, min(LEAST_SHARE * total, _PLENTY)):
        return None
    if _freed_at_the_last_moment(lifetimes, index) > _FREED_AT_THE_END * grown:
        return None
    in_python = parts["kept_python"] > idle / 2
    allocator = "CPython" if in_python else _allocator(process)
    seen = (one for entry in ledger.entries for one in entry.snapshot.processes if one.pid == process.pid)
    threaded = allocator == "glibc" and any(_fills_thread_arenas(one.pieces) for one in seen)
    # One finding speaks for all of the program's processes.
    forks = any(one.forked and one.executable == process.executable for one in _lasting(lifetimes))
    pins = _pins(lifetimes, ledger, index, Kind.PYTHON if in_python else Kind.HEAP)
    stack = int(np.bincount(pins["stack"]).argmax()) if len(pins) else 0
    evidence = Retention(
        process=process,
        allocator=allocator,
        resident=total,
        in_use=total - idle,
        fills_thread_arenas=threaded,
        has_forked_workers=forks,
        pins=(float(pins["scale"].sum()), float(weights(pins).sum())) if len(pins) else None,
        is_exact=lifetimes.capture.manifest.interval == 1,
        rises_with_the_heap=_rises_with_the_heap(lifetimes, index, grown),
    )
    return Finding(
        verdict="retention",
        reason="free",
        evidence=evidence,
        kind="python" if in_python else "heap",
        pids=(process.pid,),
        amount=Amount(idle, max(idle - 2 * noise, 0), idle + 2 * noise),
        stack=tuple(blame.shown(lifetimes.capture.stacks.path(stack))),
        site=lifetimes.blame.sites[lifetimes.blame.site_of[stack]] if len(pins) else None,
        cycles=cycles_of(lifetimes.capture, lifetimes.serving, index, idle),
        levels=(free_level(lifetimes, ledger, index),),
    )


def find_retention(lifetimes: Lifetimes, ledger: Ledger) -> Iterator[Finding]:
    """One finding for each allocator."""
    measured = {index for entry in ledger.entries for index in entry.processes if lifetimes.serving.lasting[index]}
    by_allocator = defaultdict(list)
    for finding in filter(None, (_of_process(lifetimes, ledger, index) for index in measured)):
        assert isinstance(finding.evidence, Retention)
        by_allocator[finding.evidence.allocator].append(finding)
    for found in by_allocator.values():
        found.sort(key=lambda finding: -finding.bytes)
        amount = sum((one.amount for one in found if one.amount), Amount.exactly(0))
        pids, levels = tuple(pid for one in found for pid in one.pids), tuple(one.levels[0] for one in found)
        yield replace(found[0], amount=amount, pids=pids, levels=levels)


def with_the_cache_that_pins_it(
    finding: Finding, others: list[Finding], lifetimes: Lifetimes, ledger: Ledger
) -> Finding:
    """Gives retention the holder and line of a cache, if most of the free space lies below that cache's blocks.
    A cache of mixed sizes that keeps replacing them leaves gaps that the next do not fit."""
    kept, capture = finding.evidence, lifetimes.capture
    seen = next(
        (one for entry in ledger.entries[::-1] for one in entry.snapshot.processes if one.pid == finding.pid), None
    )
    if not isinstance(kept, Retention) or not seen or (kept.pins and kept.pins[1] < _LEAST_CACHE * finding.bytes):
        return finding
    index, address = capture.process_at(seen.pid, seen.time), capture.rows["address"][lifetimes.index].astype(float)
    is_live = (lifetimes.process == index) & (lifetimes.born <= seen.time) & (lifetimes.died > seen.time)
    is_live &= lifetimes.kind == Kind.HEAP
    pages = Pages(seen.pieces[seen.pieces["role"] == "malloc"])
    is_live &= pages.share_at(address) > 0
    caches = [
        one for one in others if isinstance(one.evidence, Growth) and one.reason in ("filled", "evicts", "limited")
    ]
    for cache in sorted(caches, key=lambda one: -one.bytes)[:1]:
        rows = joined(list(cache.rows))
        if len(rows := rows[is_live[rows]]) >= _LEAST_CACHE_ROWS:
            # A heap shrinks only from its top. What is far below is another heap.
            high = address[rows].max()
            low = high - 2 * pages.total
            below = is_live & (address >= low) & (address <= high)
            free = float(pages.resident(np.array([low]), np.array([high - low]))[0]) - lifetimes.weight[below].sum()
            newer = lifetimes.weight[below & ~lifetimes.start_up].sum()
            all_free = pages.total - lifetimes.weight[is_live].sum()
            if free >= all_free / 2 > 0 and lifetimes.weight[rows].sum() >= newer / 2:
                place = {name: getattr(cache, name) for name in ("stack", "site", "held_by", "known_cause")}
                return replace(finding, evidence=replace(kept, cache_bytes=cache.bytes), cycles=None, **place)
    return finding
