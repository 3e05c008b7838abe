"""The view behind `top`."""

from collections import Counter

import numpy as np
from rich.console import Console

from ..analyze.ledger.entries import Ledger
from ..analyze.ledger.span import serving_span
from ..analyze.ledger.touched import resident_shares
from ..analyze.peak_evidence import LEAST_NOTABLE, Peak
from ..analyze.peaks.account import Accounts
from ..analyze.peaks.highest import find_peaks
from ..analyze.peaks.live import Pool
from ..analyze.peaks.own_peaks import find_own_peaks
from ..analyze.tables.blame import Blame
from ..analyze.tables.launchers import find_launchers
from ..analyze.tables.lifetimes import KIND_NAMES, Lifetimes
from ..analyze.tables.serving import Serving
from ..capture.format.layout import Kind
from ..capture.model import ENDINGS, Capture, Process
from ..capture.symbols.source_lines import Sources
from ..sizes import format_duration, format_size
from .sentences.peaks import cause
from .terminal_text import narrow_table, say

_MOST_ROWS = 15
_MOST_KINDS = 4
"""Only this many kinds of memory get a column, largest first. With more, a line would not fit in 80 columns."""


def _short(size: float) -> str:
    return format_size(size).replace(" ", "").replace("iB", "")


def _program(process: Process) -> str:
    """The name to show for a process. A Python process with no title is named after its script or module."""
    if process.title or not process.python or not process.name.startswith("python"):
        return process.name
    first = next((word for word in process.command[1:] if not word.startswith("-") and " " not in word), "")
    return first.rpartition("/")[2] if first and "-c" not in process.command[:3] else process.name


def _accounts(lifetimes: Lifetimes) -> Accounts:
    """The host's, made without the verdicts that a report waits for."""
    ledger = Ledger(lifetimes.capture, lifetimes.serving)
    pool = Pool(lifetimes, resident_shares(lifetimes, ledger))
    return Accounts(pool, ledger, serving_span(lifetimes, ledger, []), set(), set(), set())


def _peak_line(capture: Capture, peak: Peak) -> str:
    share = f" ({peak.bytes / peak.limit:.0%} of the limit)" if peak.limit else ""
    first = peak.requests[0] if peak.requests and peak.cause == "request" else None
    why = f"request {first.id} held {format_size(first.bytes)}" if first else cause(peak)
    said = f"peak {format_size(peak.bytes)}{share}, {format_duration(max(capture.end - peak.time, 0))} ago"
    return f"{said}: {why}" if peak.extra_bytes >= LEAST_NOTABLE else said


def show(console: Console, capture: Capture) -> None:
    lifetimes = Lifetimes(capture, Serving(capture), Blame(capture.stacks, find_launchers(capture, Sources(capture))))
    alive = np.flatnonzero(lifetimes.survives)
    process, kind, weight = lifetimes.process[alive], lifetimes.kind[alive], lifetimes.weight[alive]
    largest = sorted(np.unique(kind).tolist(), key=lambda number: -weight[kind == number].sum())
    kinds = list(dict.fromkeys(KIND_NAMES[Kind(number)] for number in largest))[:_MOST_KINDS]
    running = [at for at, one in enumerate(capture.processes) if one.running]
    shown = running or [at for at, one in enumerate(capture.processes) if not one.replaced_by_exec]
    held = np.bincount(process, weight, len(capture.processes))
    cgroup, samples = capture.watched.cgroup, capture.watched.samples
    use = f", cgroup at {format_size(cgroup['use'][-1])}" if len(cgroup) and cgroup["use"][-1] > 0 else ""
    limit = f" of {format_size(capture.watched.limit)}" if use and capture.watched.limit else ""
    heading = f"{capture.path}: {format_duration(capture.end)}, {'recording' if running else 'ended'}{use}{limit}"
    say(console, heading if len(heading) <= console.width else f"…{heading[1 - console.width :]}", "bold")
    accounts = _accounts(lifetimes)
    peaks = find_peaks(accounts, ())
    if peaks:
        line = _peak_line(capture, peaks[0])
        say(console, line if len(line) <= console.width else f"{line[: console.width - 1]}…")
    most: Counter[str | None] = Counter()
    for own in find_own_peaks(accounts.pool, peaks):
        most[own.label] += round(own.most)
    rows = []
    for at in sorted(shown, key=lambda at: -held[at])[:_MOST_ROWS]:
        one = capture.processes[at]
        mine = samples[(samples["pid"] == one.pid) & (samples["time"] <= lifetimes.serving.stop[at] + 0.2)][-1:]
        resident = (mine["anonymous"] + mine["file"] + mine["shared"]).sum()
        by_kind = np.bincount(kind[process == at], weight[process == at], len(Kind))
        sizes = (sum(by_kind[number] for number in Kind if KIND_NAMES[number] == name) for name in kinds)
        counts = (f"{figure.sum():.0f}" for figure in (mine["threads"], mine["descriptors"]))
        rows.append([str(one.pid), _program(one), _short(resident), *map(_short, sizes), *counts, f"{one.requests:,}"])
    narrow_table(
        console, [">PID", "program", ">RSS", *(f">{name}" for name in kinds), ">thr", ">files", ">requests"], rows
    )
    by_label = np.bincount(lifetimes.label[alive] + 1, weight * ~lifetimes.start_up[alive], len(capture.labels) + 1)[1:]
    rows = []
    for label in np.argsort(-by_label, kind="stable").tolist():
        counting = [one for one in capture.processes if label in one.counts]
        counting = [one for one in counting if not one.continues_requests] or counting
        ended = [sum(one.counts[label].of(outcome)[-1] for one in counting) for outcome in ENDINGS]
        if sum(ended):
            sizes_of = format_size(by_label[label]), format_size(by_label[label] / sum(ended))
            name = capture.labels[label]
            rows.append([name, *(f"{number:,.0f}" for number in ended), *sizes_of, _short(most[name])])
    if rows:
        console.print()
        narrow_table(
            console, ["label", ">ok", ">failed", ">aborted", ">still held", ">per request", ">peak"], rows[:_MOST_ROWS]
        )
