"""Deals the rise out to the findings. No row counts for two, and together they never have more than the kernel
charged."""

from dataclasses import dataclass, field, replace

import numpy as np

from ...capture.format.image import Array
from ...sizes import MIB
from ..evidence import Unseen
from ..finding import Amount, Finding, Level, worst_first
from ..ledger.entries import Ledger
from ..ledger.span import Span
from ..stats.grouping import joined
from ..stats.trend import lowest_from_then_on
from ..tables.lifetimes import Lifetimes
from ..tables.progress import Axes
from ..verdicts.left_behind import children_of
from ..verdicts.one_cause import with_what_it_left_free
from ..verdicts.watched import is_still_rising, rate_between
from .charge import Charge
from .remainders import find_remainders, free_memory

_STANDARD_ERRORS = 2
_LEAST_GAPS = 4 * MIB
_STILL_RISING = 1 / 24
"""A quarter of the share that steady growth has in each half of the last third."""
_LEAST_UNEXPLAINED = 8 * MIB
_LEAST_UNEXPLAINED_SHARE = 0.05
"""What is unexplained counts as growing once it has this many bytes and this share of the rise. The findings' parts are
estimates, so a small remainder is normal."""


@dataclass(frozen=True)
class Rise:
    times: Array = field(repr=False)
    charged: Array = field(repr=False)
    """What the kernel charged at each of the times, which run from when serving began to when it ended."""
    bands: list[Array] = field(repr=False)
    """Each finding's part of the rise so far, at each of the times. They are in the order of the findings."""

    @property
    def bytes(self) -> int:
        return round(float(self.charged[-1])) - round(float(self.charged[0]))

    @property
    def explained(self) -> int:
        return sum(int(band[-1]) for band in self.bands)

    @property
    def unexplained(self) -> int:
        return max(self.bytes, 0) - self.explained


def _claims(charge: Charge, findings: list[Finding], is_taken: Array) -> tuple[list[Array], Array]:
    """What each finding gained since the start, and the variance of that. Marks its rows in `is_taken`."""
    claims, variances = [], []
    for finding in findings:
        rows = np.unique(joined(list(finding.rows)))
        rows = rows[~is_taken[rows]]
        is_taken[rows] = True
        level = sum(map(charge.at, finding.levels), charge.of_rows(rows))
        claims.append(np.maximum(level - level[0], 0))
        variances.append(charge.variance(rows) * bool(claims[-1][-1]))
    return claims, np.array(variances)


def _without_noise(claims: list[Array], variances: Array, free: Array) -> tuple[list[Array], Array]:
    """Free memory is what is resident less what was sampled, so a finding that got few samples by chance shows up
    there. As much of it as that can explain goes back to the findings."""
    if not variances.sum() or not free[-1]:
        return claims, free
    noise = free * min(_STANDARD_ERRORS * np.sqrt(variances.sum()) / free[-1], 1)
    return [one + noise * part for one, part in zip(claims, variances / variances.sum(), strict=True)], free - noise


def _growth_that_is_left(
    lifetimes: Lifetimes, axes: Axes, charge: Charge, left: Array, seen: list[Finding]
) -> list[Finding]:
    """A finding if what is `left` unexplained keeps growing, beyond what the findings of unseen growth have said."""
    floor, times = lowest_from_then_on(left), charge.times
    grown = float(floor[-2] - floor[0]) - 2 * sum(
        one.bytes for one in seen if one.reason == "unseen" and not one.levels
    )
    least = max(_LEAST_UNEXPLAINED, _LEAST_UNEXPLAINED_SHARE * (charge.bytes[-1] - charge.bytes[0]))
    ends = times[-1], float(np.clip(lifetimes.serving.tree_last, times[1], times[-1]))
    is_rising = any(is_still_rising(Level(times, floor), times[0], end, _STILL_RISING * grown) for end in ends)
    # A gap is a blind spot already.
    if grown < least or not is_rising or any(one.gaps for one in lifetimes.capture.processes):
        return []
    capture = lifetimes.capture
    process = capture.processes[max(capture.process_at(capture.watched.command_pid, times[-1]), 0)]
    evidence, rate = Unseen(process=process, where="tree"), rate_between(axes, times[0], times[-1], left[-1])
    return [
        Finding(
            verdict="undecided",
            reason="unseen",
            evidence=evidence,
            pids=(process.pid,),
            amount=Amount.exactly(float(left[-1])),
            rate=rate,
        )
    ]


def share_out(
    lifetimes: Lifetimes, axes: Axes, ledger: Ledger, span: Span | None, findings: list[Finding]
) -> tuple[list[Finding], Rise | None]:
    """The findings with their parts of the rise and in their final order, with some more for what none of them
    covers."""
    findings = worst_first(findings)
    if span is None:
        return findings, None
    children = {pid for one in findings for pid in children_of(one)}
    processes = np.flatnonzero([one.pid not in children for one in lifetimes.capture.processes])
    charge, is_taken = Charge(lifetimes, ledger, span, findings), ~np.isin(lifetimes.process, processes)
    claims, free = _without_noise(
        *_claims(charge, findings, is_taken), free_memory(lifetimes, ledger, charge, findings, processes)
    )
    for at, one in enumerate(findings):
        if free[-1] >= _LEAST_GAPS and (with_gaps := with_what_it_left_free(one, float(free[-1]))):
            findings[at], claims[at], free = with_gaps, claims[at] + free, 0 * free
    remainders = list(find_remainders(lifetimes, ledger, charge, findings, is_taken, processes, free))
    rise = np.maximum(charge.bytes - charge.bytes[0], 0)
    bands, left = [], rise
    # A leak may fill memory that was free and resident before. And the remainders are known least well, so they get
    # only what the others leave.
    for several in (claims, _claims(charge, remainders, is_taken)[0]):
        wanted = sum(several, 0 * rise)
        bands += [np.floor(one * np.minimum(left / np.maximum(wanted, 1), 1)) for one in several]
        left = np.maximum(left - wanted, 0)
    findings += remainders
    findings += _growth_that_is_left(lifetimes, axes, charge, left, findings)
    bands += [0 * rise] * (len(findings) - len(bands))
    dealt = [
        replace(one, rise_bytes=float(band[-1]), whole_rise=float(rise[-1]))
        for one, band in zip(findings, bands, strict=True)
    ]
    band_of = {id(one): band for one, band in zip(dealt, bands, strict=True)}
    dealt = worst_first(dealt)
    return dealt, Rise(charge.times, charge.bytes, [band_of[id(one)] for one in dealt])
