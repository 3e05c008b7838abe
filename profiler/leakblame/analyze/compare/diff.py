"""What a change did to each leak."""

from collections.abc import Callable, Hashable, Iterator
from dataclasses import replace
from typing import Literal, NamedTuple

import numpy as np

from ..analysis import Analysis
from ..finding import Amount, Finding
from ..stats.intervals import Estimate
from ..verdicts.coverage import BlindSpot
from .replicas import cause

Change = Literal["new", "worse", "undecided", "same", "better", "fixed"]
Blindness = Literal["few-requests", "coarse", "undecided"] | BlindSpot
ORDER: tuple[Change, ...] = ("new", "worse", "undecided", "same", "better", "fixed")
_SLACK = 1.05
"""Rates must differ by this factor beyond their bounds to count as changed. An exact capture has no error bars, and two
runs are never quite alike."""
_SLACK_WITHOUT_BOUNDS = 1.25
"""The same for a rate that comes from resident memory or a container's resizes, which move in steps."""
_WIDER = 1.2
"""The 95% bounds are widened by this factor, on a logarithmic scale. Two runs of one program then differ by chance
about once in a thousand."""
_LEAST_OF_A_LABEL = 12
"""A capture with fewer requests of a leak's labels is too short to show that leak, so it cannot show a fix."""


class Difference(NamedTuple):
    change: Change
    before: Finding | None
    after: Finding | None
    blindness: Blindness | None = None
    """Why the capture that lacks the leak could not have shown it."""


def _bounds(finding: Finding, by_request: bool) -> tuple[float, float]:
    if by_request and finding.rate.per_request:
        return finding.rate.per_request.low, finding.rate.per_request.high
    rate, amount = finding.rate.per_second or 0, finding.amount
    return (rate * amount.low / amount.value, rate * amount.high / amount.value) if amount and amount.value else (0, 0)


def _widened(finding: Finding, by_request: bool) -> tuple[float, float]:
    low, high = _bounds(finding, by_request)
    more = (high / low) ** ((_WIDER - 1) / 2) if low > 0 else 1
    return low / more, high * more


def _compare(before: Finding, after: Finding) -> Change:
    by_request = before.rate.per_request is not None and after.rate.per_request is not None
    (low, high), (new_low, new_high) = _widened(before, by_request), _widened(after, by_request)
    slack = (
        _SLACK
        if all(one.rate.has_bounds and one.reason != "amortized" for one in (before, after))
        else _SLACK_WITHOUT_BOUNDS
    )
    return "worse" if new_low > high * slack else "better" if new_high * slack < low else "same"


def _holder(finding: Finding) -> Hashable:
    """A key for the finding's holder and kind of memory, or None. Its line may differ from run to run, as it is only
    the one with most samples."""
    path = finding.held_by.path if finding.held_by and finding.held_by.status == "held" else None
    return path and (path, "heap" if finding.kind in ("heap", "python", "mmap") else finding.kind)


def is_alike(one: Finding, other: Finding) -> bool:
    return cause(one) == cause(other) or (
        bool(_holder(one)) and _holder(one) == _holder(other) and one.label == other.label
    )


def _served_anywhere(analysis: Analysis, label: str) -> float:
    """How many requests with this label were served. The service's counts are those of its frontend, so the workers'
    counts are used for a label that only they have."""
    capture = analysis.capture
    number = capture.labels.index(label) if label in capture.labels else -1
    by_workers = sum(one.counts[number].total[-1] for one in capture.processes if number in one.counts)
    return float(analysis.requests_by_label.get(label, by_workers))


def _served(leak: Finding, other: Analysis) -> float:
    return (
        sum(_served_anywhere(other, label) for label in leak.labels)
        if leak.labels
        else sum(other.requests_by_label.values())
    )


def _why_blind(leak: Finding, other: Analysis) -> Blindness | None:
    count, rate = _served(leak, other), leak.rate.per_request
    if rate and count < _LEAST_OF_A_LABEL:
        return "few-requests"
    expected = rate.low * count if rate else (leak.rate.per_second or 0) * other.serving.tree_stop
    smallest = other.coverage.smallest_leak
    if smallest is None or (leak.kind in ("heap", "python") and expected < smallest):
        return "coarse"
    if any(one.verdict == "undecided" and is_alike(one, leak) for one in other.findings):
        return "undecided"
    return next(iter(other.coverage.blind_spots), None)


def _holds_as_much(leak: Finding, other: Analysis) -> bool:
    """Whether the other run has about as much under the leak's holder, for as many requests. It may have had too few
    samples to prove a leak there."""
    holders, lifetimes, rate = other.judge.holders, other.lifetimes, leak.rate.per_request
    same = [
        at for at, seen in enumerate(holders.sightings) if leak.held_by and seen[-1].held_by.path == leak.held_by.path
    ]
    rows = np.flatnonzero(np.isin(holders.of_row, same) & lifetimes.survives)
    if not rate or not _holder(leak) or not len(rows):
        return False
    held = Estimate(float(lifetimes.weight[rows].sum()), float(lifetimes.variance[rows].sum()))
    there = Amount(held.value, *held.bounds()).times(1 / max(_served(leak, other), 1))
    return _compare(replace(leak, rate=replace(leak.rate, per_request=there)), leak) == "same"


def differences(before: Analysis, after: Analysis) -> Iterator[Difference]:
    """Leaks are paired by their holder, then by file, function and source text, and last by file and function. The
    labels must agree, unless one run names none."""
    old, new = ([one for one in analysis.findings if one.verdict == "leak"] for analysis in (before, after))
    lines = {
        id(leak): sources.line(leak.site) if leak.site else ""
        for sources, leaks in ((before.sources, old), (after.sources, new))
        for leak in leaks
    }
    keys: list[Callable[[Finding], Hashable]] = [
        lambda leak: _holder(leak) and (_holder(leak), leak.label),
        lambda leak: (cause(leak), lines[id(leak)]),
        cause,
        _holder,
    ]
    for key in keys:
        for leak in (one for one in list(old) if key(one)):
            alike = [
                one
                for one in new
                if key(one) == key(leak) and (one.label == leak.label or not (one.label and leak.label))
            ]
            if alike:
                yield Difference(_compare(leak, alike[0]), leak, alike[0])
                old, new = [one for one in old if one is not leak], [one for one in new if one is not alike[0]]
    for leak in old:
        blind = _why_blind(leak, after)
        yield Difference("undecided" if blind else "fixed", leak, None, blind)
    for leak in new:
        blind = _why_blind(leak, before)
        was_there = blind in ("coarse", "undecided") and _holds_as_much(leak, before)
        yield Difference("same" if was_there else "new", None, leak, blind)
