"""The verdict `retention`: the program has freed memory, and its allocator has not given it back."""

from collections import Counter
from collections.abc import Iterator

import numpy as np

from ..capture.header import Kind
from ..capture.image import Array
from ..capture.model import Process
from ..capture.watched import unused_bytes
from ..sizes import MIB, format_size
from . import blamed, code, cycles
from .finding import Finding
from .kept import Kept, weights
from .ledger import Ledger
from .pages import Pages

LEAST_BYTES = 32 * MIB
LEAST_SHARE = 0.2
"""Of the process's anonymous memory, unless it is `_PLENTY`."""
_PLENTY = 512 * MIB
_WINDOW = MIB
_LAST_MOMENT = 0.8
"""Seconds."""

_JEMALLOC = "preload jemalloc (LD_PRELOAD=libjemalloc.so.2) with {jemalloc_setting}"
_JEMALLOC_SETTING = "MALLOC_CONF=background_thread:true"
_FORKED_JEMALLOC_SETTING = "MALLOC_CONF=dirty_decay_ms:0,muzzy_decay_ms:0"
"""jemalloc turns its background thread off in a forked child."""
_ADVICE = {
    "glibc": (
        "Call malloc_trim(0) after large frees, or set MALLOC_MMAP_THRESHOLD_=131072 so that large blocks go straight "
        f"back, or {_JEMALLOC}."
    ),
    "glibc's arenas": (
        "Each thread's arena keeps its own free space. Set MALLOC_MMAP_THRESHOLD_=131072 and MALLOC_ARENA_MAX=1, or "
        f"call malloc_trim(0) after large frees, or {_JEMALLOC}."
    ),
    "jemalloc": (
        "Set {jemalloc_setting}. Without that, an idle arena is never purged. If it is set already, this is space "
        "between live blocks, which later allocations reuse."
    ),
    "tcmalloc": "Set TCMALLOC_AGGRESSIVE_DECOMMIT=true, or call MallocExtension_ReleaseFreeMemory() after large frees.",
    "mimalloc": ("Set MIMALLOC_PURGE_DELAY=0 (before 2.1, MIMALLOC_DECOMMIT_DELAY=0), or call mi_collect(true)."),
    "CPython": (
        "An arena goes back only when all of its objects have died. Build large temporary structures in a subprocess "
        "or in arrays, or make long-lived objects before or after them, not among them."
    ),
}


def _allocator(process: Process) -> str:
    return next((name for name in ("jemalloc", "tcmalloc", "mimalloc") if name in process.allocator), "glibc")


def _at_end(kept: Kept, index: int, time: float, parts: Counter[str]) -> tuple[float, float]:
    """Kept and anonymous bytes at the end of serving. Snapshots are seldom, so the cheap samples since are used."""
    process, samples = kept.capture.processes[index], kept.capture.watched.samples
    samples = samples[(samples["pid"] == process.pid) & (samples["time"] <= max(kept.serving.intact[index], time))]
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


def _freed_at_the_last_moment(kept: Kept, index: int) -> float:
    """What an allocator has had no time to give back, and what a program frees as it returns, is not retained."""
    samples, end = kept.capture.watched.samples, kept.serving.intact[index]
    samples = samples[(samples["pid"] == kept.capture.processes[index].pid) & (samples["time"] <= end)]
    unused = unused_bytes(samples)
    first = max(np.searchsorted(samples["time"], end - _LAST_MOMENT, "right") - 1, 0)
    is_recent = len(samples) and samples["time"][first] > end - 2 * _LAST_MOMENT
    return float(unused[first:].max() - unused[first]) if is_recent else 0.0


def _idle_when_ready(kept: Kept, index: int, history: list[tuple[float, Counter[str]]]) -> float:
    """From the next snapshot, less what the cheap samples show was added to it in between."""
    ready, samples = kept.serving.ready[index], kept.capture.watched.samples
    time, parts = next(((at, parts) for at, parts in history if at >= ready), history[-1])
    samples = samples[samples["pid"] == kept.capture.processes[index].pid]
    unused = unused_bytes(samples)
    before, near = np.flatnonzero(samples["time"] <= ready), np.flatnonzero(samples["time"] <= time + 0.05)
    added = max(unused[near[-1]] - unused[before[-1]], 0) if len(before) and len(near) else 0
    return float(parts["kept_heap"] + parts["kept_python"] - (added if time - ready > 0.5 else 0))


def _name_pins(kept: Kept, ledger: Ledger, index: int, kind: Kind, finding: Finding) -> None:
    """A site whose few blocks lie scattered through space that is otherwise free."""
    entry = next(entry for entry in reversed(ledger.entries) if index in entry.processes)
    seen = next(one for one in entry.snapshot.processes if one.pid == finding.pid)
    rows = ledger.splitter.live_rows(index, seen.time)
    rows = rows[(rows["kind"] == kind) & (rows["size"] < _WINDOW / 8)]
    windows, window = np.unique(rows["address"] // _WINDOW, return_inverse=True)
    resident = Pages(seen.pieces).resident(windows * _WINDOW, np.full(len(windows), _WINDOW))
    sparse = (np.bincount(window, weights(rows), len(windows)) < 0.25 * resident)[window]
    site = kept.blame.site_of[rows["stack"]]
    spread = np.bincount(np.unique(site[sparse].astype(np.int64) << 32 | window[sparse]) >> 32, minlength=1)
    pins: Array = rows[site == spread.argmax()]
    if spread.max() >= 4 and sparse[site == spread.argmax()].mean() >= 0.7:
        stack = int(np.bincount(pins["stack"]).argmax())
        finding.stack = code.shown(kept.capture.stacks.path(stack))
        finding.site = kept.blame.sites[kept.blame.site_of[stack]]
        finding.details.append(
            f"About {pins['scale'].sum():,.0f} live blocks ({format_size(weights(pins).sum())}) from "
            f"{blamed.place(finding.site)} lie scattered through the free space, and pin it."
        )
    elif kept.capture.manifest.interval != 1:
        finding.details.append("No sampled block pins it. A few small ones may: --exact would name them.")


def _fills_thread_arenas(pieces: Array) -> bool:
    heaps = pieces[pieces["role"] == "malloc"]
    by_heap = np.bincount(np.unique(heaps["start"] // (64 * MIB), return_inverse=True)[1], heaps["bytes"])
    return bool((heaps["start"] % (64 * MIB) == 0).sum() >= 2 and (by_heap > 4 * MIB).sum() >= 3)


def _lasting(kept: Kept) -> list[Process]:
    return [
        one
        for one, lasts in zip(kept.capture.processes, kept.serving.lasting, strict=True)
        if lasts and not one.replaced_by_exec
    ]


def _of_process(kept: Kept, ledger: Ledger, index: int) -> Finding | None:
    process, stop, ready = kept.capture.processes[index], kept.serving.end[index], kept.serving.ready[index]
    until = intact if (intact := kept.serving.intact[index]) < stop else stop + 0.5
    history = [(time, parts) for time, parts in ledger.of_process(index) if time <= until]
    if not history or not process.recorded or sum(gap.missed_bytes for gap in process.gaps) > LEAST_BYTES / 2:
        return None
    time, parts = history[-1]
    idle, total = _at_end(kept, index, time, parts)
    # What start-up left free is no growth.
    grown = idle - (_idle_when_ready(kept, index, history) if ready > process.started else 0)
    rows = ledger.splitter.live_rows(index, time)
    noise = float(np.sqrt((weights(rows) ** 2 * (1 - 1 / rows["scale"])).sum()))
    if grown < max(LEAST_BYTES, 4 * noise, min(LEAST_SHARE * total, _PLENTY)):
        return None
    if _freed_at_the_last_moment(kept, index) > 0.9 * grown:
        return None
    in_python = parts["kept_python"] > idle / 2
    allocator = "CPython" if in_python else _allocator(process)
    seen = (one for entry in ledger.entries for one in entry.snapshot.processes if one.pid == process.pid)
    threaded = allocator == "glibc" and any(_fills_thread_arenas(one.pieces) for one in seen)
    # One finding speaks for all of the program's processes.
    forks = any(one.forked and one.executable == process.executable for one in _lasting(kept))
    setting = _FORKED_JEMALLOC_SETTING if forks else _JEMALLOC_SETTING
    finding = Finding(
        *("retention", "python" if in_python else "heap", process.pid, round(idle)),
        summary=f"{format_size(idle)} has been freed, and {allocator} keeps it. That is no leak",
        details=[
            f"{process.name} ({process.pid}) has {format_size(total)} resident, and uses {format_size(total - idle)}."
        ],
        advice=_ADVICE["glibc's arenas" if threaded else allocator].format(jemalloc_setting=setting),
        reason="free",
        bytes_low=round(max(idle - 2 * noise, 0)),
        bytes_high=round(idle + 2 * noise),
        facts={"allocator": allocator},
    )
    cycles.add_rate(kept.capture, kept.serving, finding, index)
    _name_pins(kept, ledger, index, Kind.PYTHON if in_python else Kind.HEAP, finding)
    return finding


def find_retention(kept: Kept, ledger: Ledger) -> Iterator[Finding]:
    """One finding for each allocator."""
    measured = {index for entry in ledger.entries for index in entry.processes if kept.serving.lasting[index]}
    found = sorted(
        filter(None, (_of_process(kept, ledger, index) for index in measured)), key=lambda f: -(f.bytes or 0)
    )
    for allocator in dict.fromkeys(finding.facts["allocator"] for finding in found):
        first, *others = (finding for finding in found if finding.facts["allocator"] == allocator)
        if others:
            for name in ("bytes", "bytes_low", "bytes_high"):
                setattr(first, name, sum(getattr(one, name) for one in (first, *others)))
            first.pids += [pid for other in others for pid in other.pids]
            first.summary = (
                f"{format_size(first.bytes or 0)} has been freed in {len(first.pids)} processes, and {allocator} keeps "
                "it. That is no leak"
            )
        yield first
