"""What a change did to each leak, and whether one capture passes a budget."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

from ..capture.sources import Sources
from ..sizes import format_size
from .analysis import Analysis
from .finding import Finding
from .fleet import cause

Change = Literal["new", "worse", "undecided", "same", "better", "fixed"]
ORDER: tuple[Change, ...] = ("new", "worse", "undecided", "same", "better", "fixed")
_SLACK = 1.05
"""An exact capture has no error bars, and two runs are never quite alike."""
_LEAST_OF_A_LABEL = 12


class Difference(NamedTuple):
    change: Change
    before: Finding | None
    after: Finding | None
    note: str = ""


def _bounds(finding: Finding, by_request: bool) -> tuple[float, float]:
    if by_request:
        rate = finding.bytes_per_request or 0
        return finding.bytes_per_request_low or rate, finding.bytes_per_request_high or rate
    rate, total = finding.bytes_per_second or 0, finding.bytes or 1
    return rate * (finding.bytes_low or 0) / total, rate * (finding.bytes_high or 0) / total


def _compare(before: Finding, after: Finding) -> Change:
    by_request = before.bytes_per_request is not None and after.bytes_per_request is not None
    (low, high), (new_low, new_high) = _bounds(before, by_request), _bounds(after, by_request)
    return "worse" if new_low > high * _SLACK else "better" if new_high * _SLACK < low else "same"


def _why_blind(leak: Finding, other: Analysis) -> str:
    """Why the other capture could not have shown this leak; empty if it could."""
    served = other.requests_by_label
    count = sum(served.get(label, 0) for label in leak.labels) if leak.labels else sum(served.values())
    if leak.bytes_per_request is not None and count < _LEAST_OF_A_LABEL:
        return "too few such requests were served"
    rate = leak.bytes_per_request
    expected = rate * count if rate is not None else (leak.bytes_per_second or 0) * other.serving.tree_stop
    smallest = other.coverage.smallest_leak
    if smallest is None or (leak.kind in ("heap", "python") and expected < smallest):
        return "the run was too short or too thinly sampled to show it"
    if any(one.verdict == "undecided" and cause(one) == cause(leak) for one in other.findings):
        return "the same place is undecided"
    return next((spot.text for spot in other.coverage.blind_spots), "")


def differences(before: Analysis, after: Analysis) -> Iterator[Difference]:
    """Leaks are paired by file, function and label, and within one function by their source text."""
    old, new = ([one for one in analysis.findings if one.verdict == "leak"] for analysis in (before, after))
    lines = {
        id(leak): sources.line(leak.site) if leak.site else ""
        for sources, leaks in ((Sources(before.capture), old), (Sources(after.capture), new))
        for leak in leaks
    }
    for by_text in (True, False):
        for leak in list(old):
            alike = [
                one for one in new if cause(one) == cause(leak) and (not by_text or lines[id(one)] == lines[id(leak)])
            ]
            if alike:
                yield Difference(_compare(leak, alike[0]), leak, alike[0])
                old, new = [one for one in old if one is not leak], [one for one in new if one is not alike[0]]
    for leak in old:
        blind = _why_blind(leak, after)
        yield Difference("undecided" if blind else "fixed", leak, None, blind and f"Afterwards {blind}.")
    for leak in new:
        blind = _why_blind(leak, before)
        yield Difference("new", None, leak, blind and f"It may have been there before, when {blind}.")


class Judgement(NamedTuple):
    status: Literal[0, 1, 3]
    reason: str
    findings: list[Finding]


def check(analysis: Analysis, budget: int | None) -> Judgement:
    """0 passes, 1 fails and 3 cannot tell. `budget` is bytes per request, for each label's leaks together."""
    findings, served = analysis.findings, sum(analysis.requests_by_label.values())
    leaks = [one for one in findings if one.verdict == "leak"]
    if killed := [one for one in findings if one.verdict == "limit"]:
        fate = "held back" if killed[0].reason == "throttled" else "killed"
        return Judgement(1, f"a process was {fate} for want of memory", killed + leaks)
    if leaks and budget is None:
        return Judgement(1, "there is a leak", leaks)

    def total(leak: Finding, end: int) -> float:
        if leak.bytes_per_request is None:
            return ((leak.bytes_low, leak.bytes_high)[end] or 0) / served if served else float("inf")
        alike = [one for one in leaks if one.bytes_per_request is not None and one.label in (None, leak.label)]
        return sum(_bounds(one, by_request=True)[end] for one in alike)

    allowed = f"{format_size(budget or 0)} per request"
    if over := [leak for leak in leaks if total(leak, 0) > (budget or 0)]:
        return Judgement(1, f"a leak is over {allowed}", over)
    if near := [leak for leak in leaks if total(leak, 1) > (budget or 0)]:
        return Judgement(3, f"a leak's error bars span {allowed}; send more requests or use --exact", near)
    smallest, blind_spots = analysis.coverage.smallest_leak, analysis.coverage.blind_spots
    if blind_spots or smallest is None:
        return Judgement(3, blind_spots[0].text, [one for one in findings if one.reason == "unseen"])
    if budget is not None and not served:
        return Judgement(3, "no requests were marked, so nothing can be said per request", [])
    if budget and smallest / served > budget:
        return Judgement(
            3,
            f"a leak under {format_size(smallest / served)} per request could not be seen; "
            "send more requests or use --exact",
            [],
        )
    least = max(smallest, (budget or 0) * served)
    if open_ := [one for one in findings if one.verdict == "undecided" and (one.bytes or 0) > least]:
        return Judgement(3, "some growth is undecided", open_)
    return Judgement(0, f"no leak over {allowed}" if budget else "no leak", [])
