"""Whether one capture passes a budget."""

from collections.abc import Sequence
from math import inf
from typing import Literal, NamedTuple

from ..analysis import Analysis
from ..evidence import GpuFull, Throttling
from ..finding import Finding
from ..peak_evidence import Peak

Ground = Literal[
    "killed",
    "throttled",
    "gpu-full",
    "leak",
    "over",
    "near",
    "blind",
    "unmarked",
    "coarse",
    "undecided",
    "clear",
    "rose",
    "will-pass",
    "no-rise",
    "peaked",
    "no-peak",
]
_STATUS: dict[Ground, Literal[0, 1]] = {"killed": 1, "throttled": 1, "gpu-full": 1, "leak": 1, "over": 1, "clear": 0}
_STATUS |= {"rose": 1, "will-pass": 1, "peaked": 1}
_KERNEL_NOISE = 4 << 20
"""Resident memory moves by this much in any process, so less that is unexplained does not make a budget too fine."""


class Judgement(NamedTuple):
    ground: Ground
    findings: list[Finding]
    peak: Peak | None = None

    @property
    def status(self) -> Literal[0, 1, 3]:
        """0 passes, 1 fails and 3 cannot tell."""
        return _STATUS.get(self.ground, 3)


def _total(leak: Finding, leaks: list[Finding], served: int) -> tuple[float, float]:
    """The lower and upper bound of the bytes per request that this leak's requests leave, over all of `leaks`."""
    if leak.rate.per_request is None:
        if not served or not leak.amount:
            return float("inf"), float("inf")
        return leak.amount.low / served, leak.amount.high / served
    alike = [one.rate.per_request for one in leaks if one.rate.per_request and one.label in (None, leak.label)]
    return sum(rate.low for rate in alike), sum(rate.high for rate in alike)


def _judge_peak(analysis: Analysis, most: int) -> Judgement | None:
    peaks, capture = analysis.peaks_of(), analysis.capture
    if peaks and peaks[0].bytes > most:
        return Judgement("peaked", [], peaks[0])
    # Only the highest peaks are kept, so those of another part of the run may have displaced this part's.
    is_displaced = capture.since or capture.until < inf
    is_unsure = not peaks or capture.manifest.format < 3 or (analysis.high_water and analysis.high_water.bytes > most)
    return (
        Judgement("no-peak", []) if is_unsure or (is_displaced and analysis.accounts().lowest_mark() > most) else None
    )


def check(
    analysis: Analysis,
    budget: int | None,
    known: Sequence[Finding] = (),
    most_rise: int | None = None,
    most_peak: int | None = None,
) -> Judgement:
    """Judges the capture against `budget`, which is the bytes per request allowed for all of one label's leaks
    together, and against `most_rise` and `most_peak`. The findings in `known` are left out, but still count towards the
    rise."""
    findings = [one for one in analysis.findings if not any(one is other for other in known)]
    served = sum(analysis.requests_by_label.values())
    leaks = [one for one in findings if one.verdict == "leak"]
    if killed := [one for one in findings if one.verdict == "limit"]:
        grounds: dict[type, Ground] = {Throttling: "throttled", GpuFull: "gpu-full"}
        return Judgement(grounds.get(type(killed[0].evidence), "killed"), killed + leaks)
    if leaks and budget is None:
        return Judgement("leak", leaks)
    if over := [leak for leak in leaks if _total(leak, leaks, served)[0] > (budget or 0)]:
        return Judgement("over", over)
    if passing := [one for one in findings if one.full_size and one.full_size.limit]:
        return Judgement("will-pass", passing)
    if most_rise is not None and analysis.rise and analysis.rise.bytes > most_rise:
        return Judgement("rose", [one for one in analysis.findings if one.is_major] or analysis.findings[:1])
    if most_peak is not None and (by_peak := _judge_peak(analysis, most_peak)):
        return by_peak
    if most_rise is not None and not analysis.rise:
        return Judgement("no-rise", [])
    if near := [leak for leak in leaks if _total(leak, leaks, served)[1] > (budget or 0)]:
        return Judgement("near", near)
    smallest = analysis.coverage.smallest_leak
    if analysis.coverage.blind_spots or smallest is None:
        return Judgement("blind", [one for one in findings if one.reason == "unseen"])
    if analysis.coverage.unexplained > _KERNEL_NOISE:
        smallest = max(smallest, analysis.coverage.unexplained)
    if budget is not None and not served:
        return Judgement("unmarked", [])
    if budget and max(smallest, analysis.coverage.smallest_tensor_leak or 0) / served > budget:
        return Judgement("coarse", [])
    least = max(analysis.coverage.smallest_leak or 0, (budget or 0) * served)
    if undecided := [one for one in findings if one.verdict == "undecided" and one.bytes > least]:
        return Judgement("undecided", undecided)
    return Judgement("clear", [])
