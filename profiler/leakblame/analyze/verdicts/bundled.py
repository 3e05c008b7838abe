"""`retention` in an allocator that a library brings with it. The shim sees its mappings, and not its blocks.

So what is free in them must be known in some other way. Polars' jemalloc marks free pages with MADV_FREE, which the
kernel counts. Arrow counts what is in use, and a heap walk asks it.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ...capture.format.image import Array
from ...capture.format.layout import Kind, WalkFlag
from ...capture.watched import Residency
from .. import known_causes
from ..evidence import Bundled
from ..finding import Amount, Finding, Level
from ..ledger.entries import Ledger
from ..stats.grouping import distinct
from ..tables.lifetimes import Lifetimes
from ..tables.pages import Pages
from .retention import LEAST_BYTES, LEAST_SHARE

ALLOCATORS = {"arrow-allocator": "Arrow's allocator", "polars-allocator": "Polars' jemalloc"}
_EXPLAINING_SHARE = 0.8
"""A bundled allocator explains another finding if it accounts for this share of that finding's bytes."""


def _mappings(lifetimes: Lifetimes, ledger: Ledger, index: int, time: float) -> dict[str, Array]:
    rows = ledger.splitter.live_rows(index, time)
    rows = rows[rows["kind"] == Kind.MMAP]
    stacks: dict[str, list[int]] = {}
    for stack in distinct(rows["stack"]):
        cause = known_causes.by_stack(lifetimes.capture.stacks.path(stack), 0)
        if cause and cause.name in ALLOCATORS:
            stacks.setdefault(cause.name, []).append(stack)
    return {name: rows[np.isin(rows["stack"], own)] for name, own in stacks.items()}


def _free_bytes(lifetimes: Lifetimes, index: int, name: str, seen: Residency, resident: float) -> float:
    if name == "polars-allocator":
        return min(seen.lazy, resident)
    capture = lifetimes.capture
    # Leave out the heap walk at exit, as by then `main` may have freed everything.
    walks = [walk for walk in capture.walks if walk.process == index and not walk.flags & WalkFlag.AT_THE_END]
    walk = max(walks, key=lambda walk: walk.time, default=None)
    samples = capture.watched.samples[capture.watched.samples["pid"] == seen.pid]
    if not walk or walk.arrow_bytes < 0 or not (samples["time"] <= walk.time).any():
        return 0
    grown_since = samples["anonymous"].max() - samples["anonymous"][samples["time"] <= walk.time][-1]
    return float(resident - walk.arrow_bytes - grown_since)


def _resident_level(lifetimes: Lifetimes, ledger: Ledger, index: int, name: str) -> Level:
    pid, points = lifetimes.capture.processes[index].pid, [(lifetimes.serving.started[index], 0.0)]
    for seen in (one for entry in ledger.entries for one in entry.snapshot.processes if one.pid == pid):
        rows = _mappings(lifetimes, ledger, index, seen.time).get(name, lifetimes.capture.rows[:0])
        points.append((seen.time, float(Pages(seen.pieces).resident(rows["address"], rows["size"]).sum())))
    return Level(*np.array(sorted(points)).T)


def find_bundled_retention(lifetimes: Lifetimes, ledger: Ledger) -> Iterator[Finding]:
    capture = lifetimes.capture
    for seen in ledger.last.snapshot.processes if ledger.last else ():
        if (index := capture.process_at(seen.pid, seen.time)) < 0:
            continue
        for name, rows in _mappings(lifetimes, ledger, index, seen.time).items():
            resident = float(Pages(seen.pieces).resident(rows["address"], rows["size"]).sum())
            free = _free_bytes(lifetimes, index, name, seen, resident)
            if free >= max(LEAST_BYTES, LEAST_SHARE * resident):
                yield Finding(
                    verdict="retention",
                    reason="free",
                    evidence=Bundled(allocator=ALLOCATORS[name], process=capture.processes[index], resident=resident),
                    kind="mmap",
                    pids=(seen.pid,),
                    amount=Amount.exactly(free),
                    known_cause=name,
                    levels=(_resident_level(lifetimes, ledger, index, name),),
                )


def with_its_allocator(unseen: Finding, lifetimes: Lifetimes, ledger: Ledger) -> Finding:
    """Sets a bundled allocator as the known cause of unseen growth, if its resident mappings could hold most of it."""
    for seen in ledger.last.snapshot.processes if ledger.last else ():
        if seen.pid == unseen.pid and (index := lifetimes.capture.process_at(seen.pid, seen.time)) >= 0:
            for name, rows in _mappings(lifetimes, ledger, index, seen.time).items():
                if Pages(seen.pieces).resident(rows["address"], rows["size"]).sum() >= _EXPLAINING_SHARE * unseen.bytes:
                    return replace(unseen, known_cause=name)
    return unseen


def without_what_is_retained(findings: list[Finding]) -> list[Finding]:
    """Drops the findings about a bundled allocator's mappings that its `retention` finding already explains."""
    retained = [one for one in findings if isinstance(one.evidence, Bundled)]

    def is_explained(one: Finding) -> bool:
        alike = [other for other in retained if (other.pid, other.known_cause) == (one.pid, one.known_cause)]
        is_covered = any(other.bytes >= _EXPLAINING_SHARE * one.bytes for other in alike)
        return (one.verdict == "bounded" and bool(alike)) or (one.verdict == "undecided" and is_covered)

    return [one for one in findings if not is_explained(one)]
