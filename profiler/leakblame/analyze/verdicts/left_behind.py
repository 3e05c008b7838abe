"""Child processes, and files on a tmpfs, that pile up. The watcher has their memory, and the shim who made them."""

from collections.abc import Iterator
from dataclasses import replace
from math import inf

import numpy as np

from ...capture.format.image import Array
from ...capture.format.layout import Event, Outcome
from ...capture.model import Capture
from ...sizes import MIB
from ..evidence import LeftBehind
from ..finding import MOST_REQUESTS, Amount, Finding, Level, Rate
from ..ledger.resident import Resident
from ..ledger.span import Span
from ..stats.grouping import distinct, groups
from ..tables import blame
from ..tables.lifetimes import Lifetimes
from ..tables.progress import Axes
from .watched import between, commonest_stack, gain, keeps_rising, rate_between

_LEAST_PILE = 12
"""Fewer processes or files may be a pool or a cache that is filled on demand."""
_LEAST_FILE_BYTES = MIB
_LONGEST_START = 1.0
"""The most seconds from a parent's call to the first that is known of its child."""
_ONE_LABEL = 0.9
"""A label or an outcome is named if this share of what is left was made by such requests."""


def _blamed_on(finding: Finding, lifetimes: Lifetimes, axes: Axes, span: Span, events: Array) -> Finding:
    """Adds the rate, and the line and requests of the `events` that made what is left."""
    capture = lifetimes.capture
    made_by = events["request"][events["request"] >= 0]
    labels = capture.requests["label"][made_by] if len(made_by) > len(events) / 2 else np.zeros(0, int)
    counts = np.bincount(labels[labels >= 0])
    rate = rate_between(axes, *span, finding.bytes, distinct(labels[labels >= 0]))
    finding = replace(finding, rate=rate)
    if len(events):
        stack = capture.stacks.path(commonest_stack(lifetimes, events))
        finding = replace(finding, stack=tuple(blame.shown(stack)), site=blame.site_of(stack))
    if not counts.any():
        return finding
    outcomes = capture.requests["outcome"][made_by]
    outcome = next((one for one in (Outcome.ERROR, Outcome.ABORTED) if (outcomes == one).mean() >= _ONE_LABEL), None)
    return replace(
        finding,
        rate=replace(rate, attribution="direct"),
        label=capture.labels[counts.argmax()] if counts.max() >= _ONE_LABEL * counts.sum() else None,
        labels={capture.labels[at]: round(finding.bytes * counts[at] / counts.sum()) for at in np.flatnonzero(counts)},
        outcome=outcome.name.lower() if outcome else None,
        requests=tuple(dict.fromkeys(map(capture.request_id, made_by[:MOST_REQUESTS].tolist()))),
    )


def _while_busy(lifetimes: Lifetimes, span: Span) -> Span:
    last = lifetimes.serving.tree_last
    return Span(span.start, min(span.end, last) if last > span.start else span.end)


def left_processes(lifetimes: Lifetimes, resident: Resident, span: Span) -> Array:
    """The indices of the processes that were started while serving, serve nothing and are still there, if ever more."""
    processes, (start, end) = lifetimes.capture.processes, _while_busy(lifetimes, span)
    left = np.array(
        [at for at in resident.alive_at(span.end) if processes[at].started > start and not processes[at].requests], int
    )
    count = between(resident.sum(np.ones(len(resident.process))), start, end)
    is_a_pile = len(left) >= _LEAST_PILE and gain(count, start, end) >= len(left) / 2
    is_a_pile = is_a_pile and keeps_rising(*between(resident.sum(np.ones(len(resident.process)), left), start, end))
    return left if is_a_pile else left[:0]


def _starts_of(capture: Capture, children: Array) -> Array:
    """The event that started each child, where that is known: its parent's last one before the child's start."""
    events, found = capture.events[capture.events["type"] == Event.CHILD], []
    events = events[np.argsort(events["time"])]
    for child in (capture.processes[at] for at in children):
        first = capture.processes[capture.process_at(child.pid, -inf)]
        parent = capture.process_at(child.ppid, child.started)
        own = np.flatnonzero((events["process"] == parent) & (events["time"] <= first.started))
        own = own[events["time"][own] > first.started - _LONGEST_START]
        found += own[-1:].tolist()
    return np.asarray(events[np.unique(np.array(found, int))])


def find_processes(lifetimes: Lifetimes, axes: Axes, resident: Resident, span: Span, left: Array) -> Iterator[Finding]:
    if not len(left):
        return
    capture, level = lifetimes.capture, resident.charged(left)
    children = [capture.processes[at] for at in left]
    names, pids = [one.name for one in children], {one.pid for one in children}
    # A server that forks for each client looks the same while they stay connected.
    parents = {child.ppid for child in children}
    accepted = sum(one.connections for one in capture.processes if one.pid in parents)
    finding = Finding(
        verdict="undecided" if accepted >= len(left) and not axes.traffic_counts else "leak",
        reason="processes",
        evidence=LeftBehind(count=len(left), name=max(set(names), key=names.count)),
        kind="heap",
        pids=(*dict.fromkeys(one.ppid for one in children if one.ppid not in pids), *(one.pid for one in children)),
        amount=Amount.exactly(float(np.interp(span.end, *level))),
        levels=(level,),
    )
    yield _blamed_on(finding, lifetimes, axes, span, _starts_of(capture, left))


def children_of(finding: Finding) -> set[int]:
    """The PIDs of the processes that were left behind, if the finding is about such."""
    left = finding.evidence
    return set(finding.pids[-left.count :]) if isinstance(left, LeftBehind) and finding.reason == "processes" else set()


def without_what_they_hold(findings: list[Finding]) -> list[Finding]:
    """Drops the findings that are mostly about what is inside processes that were left behind."""
    children = {pid for one in findings for pid in children_of(one)}
    return [one for one in findings if children_of(one) or len(children.intersection(one.pids)) <= len(one.pids) / 2]


def _own_share(capture: Capture, events: Array, sizes: dict[int, float]) -> tuple[Array, float]:
    """The events that made the listed files, and the share of the listed bytes that is the server's. Logs that are kept
    open have a finding of their own."""
    logs = {file.inode for one in capture.watched.snapshots[-1:] for file in one.files.values() if file.on_tmpfs}
    # Once there have been many, only some are logged, and each stands for those since the last.
    stands_for = np.ones(len(events))
    for own in groups(events["process"], np.arange(len(events))):
        stands_for[own[1:]] = np.maximum(np.diff(events["c"][own]), 1)
    first = np.unique(events["b"], return_index=True)[1]
    first = first[np.isin(events["b"][first], [inode for inode in sizes if inode not in logs])]
    own_bytes = sum(
        sizes[inode] * each for inode, each in zip(events["b"][first].tolist(), stands_for[first], strict=True)
    )
    return events[np.sort(first)], min(own_bytes / max(sum(sizes.values()), 1), 1.0)


def _own_growth(capture: Capture, device: int, used: Level) -> tuple[Array, Array]:
    """The events that made the server's files on a tmpfs, and their bytes at each of the times. Others may write there
    too. After the last listing, the server is taken to have the share of the growth that it had just before."""
    events = capture.events[(capture.events["type"] == Event.FILE) & (capture.events["a"] == device)]
    events, made, totals, own = events[np.argsort(events["time"])], events[:0], [0.0], [0.0]
    for listing in (one for one in capture.watched.new_files if one.device == device):
        if (total := float(np.interp(listing.time, *used))) > totals[-1]:
            made, share = _own_share(capture, events, listing.sizes)
            totals, own = [*totals, total], [*own, share * total]
    lately = np.clip(np.diff(own[-2:]).sum() / max(np.diff(totals[-2:]).sum(), 1), 0, 1)
    return made, np.interp(used.bytes, totals, own) + lately * np.maximum(used.bytes - totals[-1], 0)


def find_files(lifetimes: Lifetimes, axes: Axes, span: Span) -> Iterator[Finding]:
    capture, table, busy = lifetimes.capture, lifetimes.capture.watched.tmpfs, _while_busy(lifetimes, span)
    for device, mount in {one.device: one.mount for one in capture.watched.new_files}.items():
        if not len(own := table[table["device"] == device]):
            continue
        used = Level(own["time"], np.maximum(own["used"] - own["used"][0], 0))
        events, own_bytes = _own_growth(capture, device, used)
        level = Level(used.times, own_bytes)
        if (grown := gain(level, *span)) < _LEAST_FILE_BYTES:
            continue
        count = round(gain(Level(own["time"], own["files"]), *span) * grown / max(gain(used, *span), grown))
        is_rising = keeps_rising(*between(level, *busy))
        finding = Finding(
            verdict="bounded" if not is_rising else "leak" if count >= _LEAST_PILE else "undecided",
            reason="files",
            evidence=LeftBehind(count=max(count, 1), name=mount, room=float(own["size"][-1]) or None),
            kind="shm",
            pids=tuple(capture.processes[at].pid for at in distinct(events["process"])),
            amount=Amount.exactly(grown),
            levels=(level,),
        )
        finding = _blamed_on(finding, lifetimes, axes, span, events)
        yield finding if is_rising else replace(finding, rate=Rate(), requests=())
