"""Chooses a pool's highest separate peaks, and checks the host's against the kernel's own high-water marks."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from ...capture.format.layout import PEAK_PLACES
from ...sizes import MIB
from ..peak_evidence import HighWater, Peak
from ..tables import endings
from .account import Accounts

_MOST_WHILE_SERVING = PEAK_PLACES - 2
"""One place is start-up's, and one is for a shortage."""
_MOST_DEATHS = 3
_SAME_MOMENT = 0.25
"""Two accounts within this many seconds are of one peak, if one of them is not the shims' own mark."""
_NOISE, _NOISE_SHARE = MIB, 0.01
"""A sample shows a higher peak than the marks only if it is above them by this much, and this share."""
_LEAST_UNEXPLAINED, _LEAST_UNEXPLAINED_SHARE = 16 * MIB, 0.05
"""The same for a high-water mark. It counts mapped files, which can be taken off only as they were at a sample."""


def _is_within(peak: Peak, time: float) -> bool:
    """Whether most of the peak's extra bytes were there at this time."""
    live, since = peak.live, peak.time - time
    is_there = (2 * live["age"] >= since - _SAME_MOMENT) & (-since <= live["life_left"] + _SAME_MOMENT)
    return abs(since) <= _SAME_MOMENT or bool(live["extra"][is_there].sum() > peak.extra_bytes / 2)


def _others(accounts: Accounts) -> Iterator[Peak]:
    """The moments that no fall follows, or that no row shows: where signals ended processes, and the highest
    samples."""
    capture = accounts.pool.capture
    held = accounts.pool.held_at_the_end()
    ended = [at for at, one in enumerate(capture.processes) if endings.is_over(one) and one.exit_code is None]
    for index in sorted(filter(held.item, ended), key=lambda at: -held[at])[:_MOST_DEATHS]:
        yield accounts.at_death(index)
    if accounts.host:
        times, levels = accounts.host.charged
        levels = levels + accounts.host.segments(times)
        is_serving = np.array([accounts.phase(time) == "serving" for time in times.tolist()], bool)
        for chosen in filter(np.any, (is_serving, ~is_serving)):
            yield accounts.at_sample(float(times[chosen][levels[chosen].argmax()]))
    else:
        yield accounts.at_sample(accounts.span.end if accounts.span else capture.end)


def find_peaks(accounts: Accounts, shortages: Sequence[Peak]) -> list[Peak]:
    """The highest first. `shortages` are the accounts of the moments when this pool ran out."""
    capture = accounts.pool.capture
    marks = accounts.marks[(accounts.marks >= capture.since) & (accounts.marks <= capture.until)]
    apart = [
        mark
        for mark in marks.tolist()
        if not any(_is_within(one, mark) for one in shortages) and not accounts.is_only_for_a_shortage(mark)
    ]
    found = [*shortages, *sorted(map(accounts.at_mark, apart), key=lambda peak: -peak.bytes)]
    for peak in _others(accounts):
        if peak.time < capture.since:
            continue
        highest = max((one.bytes for one in found if one.phase == peak.phase), default=0)
        same = next(
            (at for at, one in enumerate(found) if one.phase == peak.phase and _is_within(one, peak.time)), None
        )
        if same is None:
            is_higher = peak.bytes > (highest and highest * (1 + _NOISE_SHARE) + _NOISE)
            if is_higher or (peak.cause == "request" and peak.is_notable):
                found.append(peak)
        elif peak.bytes > found[same].bytes and not found[same].ran_out:
            is_better = peak.extra_bytes > found[same].extra_bytes and peak.cause != "unrecorded"
            found[same] = peak if is_better else replace(found[same], bytes=peak.bytes)
    found.sort(key=lambda peak: -peak.bytes)
    serving = [one for one in found if one.phase == "serving"][:_MOST_WHILE_SERVING]
    start_up = [one for one in found if one.phase == "start-up"][:1]
    return [one for one in found if one.ran_out or any(one is kept for kept in serving + start_up)]


def check_high_water(accounts: Accounts, highest: float) -> HighWater | None:
    """Each process has its own mark, at its own time. So the others are added as they were sampled around then."""
    capture, host = accounts.pool.capture, accounts.host
    if not host or not len(host.charged.times):
        return None
    samples, best, whose, when = capture.watched.samples, highest, None, 0.0
    readings = accounts.pool.readings
    readings = readings[(readings["time"] >= capture.since) & (readings["time"] <= capture.until)]
    seen = np.zeros(len(capture.processes))
    np.maximum.at(seen, readings["process"], readings["resident"] + readings["shared"])
    for time, pid, mark in capture.watched.high_water.tolist():
        index = capture.process_at(int(pid), time)
        # The mark was set before the sample that found it.
        near = [at for at in host.around(index, np.nextafter(time, 0)) if at is not None]
        if not near or mark <= seen[index] * (1 + _LEAST_UNEXPLAINED_SHARE):
            continue
        level = (
            min(host.level(samples["time"][at]) - samples["anonymous"][at] - samples["shared"][at] for at in near)
            + mark
        )
        if level > best:
            best, whose, when = level, capture.processes[index], time
    of_the_cgroup = float(host.cgroup_peaks(0).max(initial=0)) or None
    best = max(min(best, of_the_cgroup or best), highest)
    is_above = best - highest > max(_LEAST_UNEXPLAINED, _LEAST_UNEXPLAINED_SHARE * highest)
    return HighWater(
        best, of_the_cgroup, (best - highest) * is_above, whose if is_above else None, accounts.phase(when)
    )
