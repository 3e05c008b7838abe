"""The metrics and the profile that --listen serves. Anyone who can reach the port can read them, so they must include
no request ID, source text or command line."""

from collections import defaultdict
from collections.abc import Iterator
from math import inf
from typing import NamedTuple

import numpy as np
from prometheus_client import CollectorRegistry, Gauge, generate_latest

from ..analyze.analysis import Analysis
from ..analyze.finding import Finding
from ..analyze.ledger.devices import gpu_ledger
from ..analyze.verdicts.oom import first_to_run_out
from ..analyze.views import profile
from ..text import printable
from .exports import pprof
from .sentences import holders, overview, words

MOST_LEAKS = 20
"""The number of leaks that get a series of their own. Smaller ones are summed under one more series, since Prometheus
stores every combination of labels separately."""
_LONGEST_VALUE = 200
_MOST_SAMPLES = 1000
"""The number of stacks that the live pprof profile keeps. This bounds the size of what is sent at every scrape."""


class Series(NamedTuple):
    label: str
    site: str
    kind: str


def _value(text: str) -> str:
    return printable(text)[:_LONGEST_VALUE]


def series_of(leak: Finding) -> Series:
    site = overview.place(leak.site._asdict()) if leak.site else ""
    return Series(_value(leak.label or ""), _value(site), leak.kind or "")


def holder_of(leak: Finding) -> str:
    """The holder of a leak's memory, as the value of a metric's label. Empty if it is not known."""
    held_by = leak.held_by
    return _value(held_by.path or holders.held(held_by)[0]) if held_by and held_by.status != "unknown" else ""


def line_about(leak: Finding) -> str:
    site, holder = series_of(leak).site, holder_of(leak)
    return f"LEAK {words(leak).summary}" + f", held by {holder}" * bool(holder) + f", made at {site}" * bool(site)


def leaks_of(analysis: Analysis) -> list[Finding]:
    return [finding for finding in analysis.findings if finding.verdict == "leak"]


def _by_series(leaks: list[Finding]) -> Iterator[tuple[Series, list[Finding]]]:
    found: dict[Series, list[Finding]] = defaultdict(list)
    for leak in leaks:
        series = series_of(leak)
        found[series if series in found or len(found) < MOST_LEAKS else Series("", "(others)", "")].append(leak)
    return iter(found.items())


def exposition(analysis: Analysis) -> bytes:
    registry, leaks = CollectorRegistry(), leaks_of(analysis)

    def gauge(name: str, description: str, *labels: str) -> Gauge:
        return Gauge(f"leakblame_{name}", description, labels, registry=registry)

    size = gauge("leak_bytes", "What a leak has left so far.", *Series._fields)
    rate = gauge("leak_bytes_per_second", "A leak's current rate.", *Series._fields)
    held = gauge("leak_holder_info", "What holds a leak's memory, if that is known.", *Series._fields, "holder")
    for series, several in _by_series(leaks):
        size.labels(*series).set(sum(leak.bytes for leak in several))
        rate.labels(*series).set(sum(leak.rate.per_second or 0 for leak in several))
        held.labels(*series, holder_of(several[0])).set(1)
    memory = gauge("memory_bytes", "What the kernel charges, by part of the ledger.", "part")
    for part, amount in analysis.ledger.last.parts.items() if analysis.ledger.last else ():
        memory.labels(part).set(amount)
    rise = gauge("rise_bytes", "How far memory has risen while serving, by cause.", "verdict", "reason")
    for finding in (finding for finding in analysis.findings if finding.rise_bytes):
        rise.labels(finding.verdict, finding.reason).inc(finding.rise_bytes)
    if analysis.rise:
        rise.labels("", "unexplained").set(analysis.rise.unexplained)
    on_gpus = gauge("gpu_memory_bytes", "What each GPU holds, by part of its ledger.", "gpu", "part")
    for ledger in (gpu_ledger(gpu, analysis.serving) for gpu in analysis.gpus):
        for part, known in ledger.parts.items():
            if known is not None:
                on_gpus.labels(ledger.uuid or ledger.device, part).set(known)
    peak = gauge("peak_bytes", "The highest peak so far.", "gpu", "phase")
    headroom = gauge("peak_headroom_bytes", "What that peak left of the limit, or of the GPU's memory.", "gpu", "phase")
    when = gauge(
        "peak_timestamp_seconds", "When that peak was, or a later one that also came near the limit.", "gpu", "phase"
    )
    for gpu in (None, *analysis.gpus):
        name, peaks = (gpu.uuid or gpu.number) if gpu else "", analysis.peaks_of(gpu)
        for one in reversed(peaks):
            peak.labels(name, one.phase).set(round(one.bytes))
            near = [other.time for other in peaks if other.phase == one.phase and other.is_a_near_miss]
            when.labels(name, one.phase).set(analysis.capture.manifest.started_at + max([one.time, *near]))
            if one.limit:
                headroom.labels(name, one.phase).set(round(max(one.limit - one.bytes, 0)))
    gauge("seconds_to_limit", "Time until the leaks reach a limit. +Inf if there is no leak or no limit.").set(
        _seconds_left(leaks)
    )
    gauge("blind_spots", "Above 0, part of the run was not seen, so a leak may have been missed.").set(
        len(analysis.coverage.blind_spots)
    )
    return generate_latest(registry)


def _seconds_left(leaks: list[Finding]) -> float:
    first = first_to_run_out(leak.time_left for leak in leaks)
    return first.seconds if first else inf


def leak_profile(analysis: Analysis) -> bytes:
    """The live pprof profile. Leaks keep their stacks first, and then the heaviest other samples. The rest are summed
    without a stack, so that the total stays right."""
    found = profile.samples(analysis)
    found["request"] = -1
    found = profile.merged(found, "stack", "label", "kind", "group")
    found = found[np.lexsort([-found["bytes"], found["group"]])]
    found["stack"][_MOST_SAMPLES:], found["label"][_MOST_SAMPLES:] = 0, -1
    return pprof.encode(analysis, found, is_timed=False)
