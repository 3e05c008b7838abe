"""Findings for the parts of the rise that are measured, but that no line's verdict covers."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ...capture.format.image import Array
from ...capture.format.layout import Kind
from ...sizes import MIB
from ..evidence import Growth, Remainder, Unseen
from ..finding import Amount, Finding, Level
from ..ledger.beside import beside_the_processes
from ..ledger.entries import Ledger
from ..stats.grouping import groups
from ..stats.model import Reason
from ..stats.trend import lowest_from_then_on
from ..tables.lifetimes import Lifetimes
from ..tables.pages import Pages
from ..verdicts import growth, retention
from ..verdicts.watched import keeps_rising
from .charge import Charge

_LEAST = MIB
"""Less than this is left unexplained. It is within the noise of the kernel's own counters."""
_LEAST_UNDECIDED = 16 * MIB
"""Live memory that no line's verdict covers is in doubt if it keeps rising, and has come to this much."""


def _remainder(reason: str, kind: str | None, charge: Charge, parts: dict[str, Array]) -> Iterator[Finding]:
    grown = {name: float(level[-1] - level[0]) for name, level in parts.items()}
    if (total := sum(grown.values())) >= _LEAST:
        evidence = Remainder(
            tuple(sorted(((name, size) for name, size in grown.items() if size > total / 20), key=lambda one: -one[1]))
        )
        levels = tuple(Level(charge.times, level) for level in parts.values())
        yield Finding(
            verdict="bounded", reason=reason, evidence=evidence, kind=kind, amount=Amount.exactly(total), levels=levels
        )


def _other_lines(lifetimes: Lifetimes, charge: Charge, is_taken: Array, processes: Array) -> Iterator[Finding]:
    """Live memory on lines with no finding, and in brief blocks."""
    rows = np.flatnonzero(~is_taken & (lifetimes.kind <= Kind.SHM))
    parts = {"lasting": charge.of_rows(rows), "brief": charge.brief(processes)}
    for finding in _remainder("other-lines", "heap", charge, parts):
        start, end = charge.times[[0, -1]]
        new = rows[(lifetimes.born[rows] > start) & (lifetimes.born[rows] <= end) & (lifetimes.died[rows] > end)]
        sites = np.bincount(lifetimes.site[new], lifetimes.weight[new], 1)
        if sites.max() >= finding.bytes / 4:
            largest = new[lifetimes.site[new] == sites.argmax()]
            line = growth.plain_finding(lifetimes, Reason.WARM_UP, largest, largest)
            finding = replace(finding, kind=line.kind, pids=line.pids, stack=line.stack, site=line.site)
        # Requests in flight come and go, and add nothing to the lowest level from each time on.
        floor = lowest_from_then_on(parts["lasting"] + parts["brief"])
        is_rising = floor[-2] - floor[0] >= _LEAST_UNDECIDED and keeps_rising(charge.times, floor)
        yield replace(finding, verdict="undecided") if is_rising else finding


def _first_touched(lifetimes: Lifetimes, ledger: Ledger, charge: Charge, findings: list[Finding]) -> Iterator[Finding]:
    """Pages that became resident inside large blocks from before the start, where no finding says that they go on."""
    capture, (start, end) = lifetimes.capture, charge.times[[0, -1]]
    filling = {one.pid for one in findings if one.kind == "mmap" and one.levels}
    is_large = np.isin(lifetimes.kind, (Kind.HEAP, Kind.MMAP)) & (lifetimes.size >= MIB)
    large = np.flatnonzero(is_large & (lifetimes.born <= start) & (lifetimes.died > end))
    level, gained = 0 * charge.times, np.zeros(len(lifetimes.index))
    for rows in groups(lifetimes.process[large], large):
        pid, address = capture.processes[lifetimes.process[rows[0]]].pid, capture.rows["address"][lifetimes.index[rows]]
        measured = [one for entry in ledger.entries for one in entry.snapshot.processes if one.pid == pid]
        if measured and pid not in filling:
            pages = [Pages(one.pieces) for one in measured]
            resident = np.array([one.mapped(address, lifetimes.size[rows]) for one in pages])
            times = np.array([one.time for one in measured])
            level += charge.from_snapshots(Level(times, resident.sum(1)))
            gained[rows] = resident[-1] - resident[min(int(np.searchsorted(times, start)), len(times) - 1)]
    for finding in _remainder("first-touch", "mmap", charge, {"mappings": level}):
        most = np.array([gained.argmax()])
        line = growth.plain_finding(lifetimes, Reason.WARM_UP, most, most)
        yield replace(finding, kind=line.kind, pids=line.pids, stack=line.stack, site=line.site)


def free_memory(
    lifetimes: Lifetimes, ledger: Ledger, charge: Charge, findings: list[Finding], processes: Array
) -> Array:
    """What the allocators have gained in free memory since the start, where none of the `findings` accounts for
    that."""
    retaining = {pid for one in findings if one.verdict == "retention" and one.kind != "mmap" for pid in one.pids}
    grown = (one for one in findings if isinstance(one.evidence, Growth) and "gaps" in dict(one.evidence.also_kept))
    retaining |= {pid for one in grown for pid in one.pids}
    free = 0 * charge.times
    for at in (
        np.intersect1d(processes, [at for entry in ledger.entries for at in entry.processes]).astype(int).tolist()
    ):
        if (process := lifetimes.capture.processes[at]).pid not in retaining:
            free += charge.at(retention.free_level(lifetimes, ledger, at)) * (charge.times <= process.ended)
    free[-1] = max(free[-1] - charge.being_unmapped(charge.times[-1]), free[-3:].min())
    return np.asarray(np.maximum(free - free[0], 0))


def _overhead(
    lifetimes: Lifetimes, ledger: Ledger, charge: Charge, findings: list[Finding], processes: Array
) -> dict[str, Array]:
    taken = {one.evidence.where if isinstance(one.evidence, Unseen) else one.kind for one in findings}
    names = [name for name in ("stacks", "static", "jvm", "leakblame") if name not in taken]
    parts = {name: charge.from_snapshots(ledger.level(name, processes=set(processes.tolist()))) for name in names}
    beside = {name: charge.at(level) for name, level in beside_the_processes(ledger).items()}
    files = [sum(one.own for one in entry.snapshot.processes) for entry in ledger.entries] or [0]
    parts["leakblame"] += beside["leakblame"] - charge.from_snapshots(Level(ledger.level().times, np.array(files)))
    tables = ledger.resident.sum(lifetimes.capture.watched.samples["page_tables"], processes)
    return parts | {"kernel": charge.at(tables) + beside["kernel"]}


def find_remainders(
    lifetimes: Lifetimes,
    ledger: Ledger,
    charge: Charge,
    findings: list[Finding],
    is_taken: Array,
    processes: Array,
    free: Array,
) -> Iterator[Finding]:
    """`is_taken` says of each row whether one of the `findings` accounts for it. `processes` are those that no finding
    accounts for as a whole."""
    yield from _other_lines(lifetimes, charge, is_taken, processes)
    yield from _first_touched(lifetimes, ledger, charge, findings)
    yield from _remainder("free", "heap", charge, {"allocator": free})
    yield from _remainder("overhead", None, charge, _overhead(lifetimes, ledger, charge, findings, processes))
