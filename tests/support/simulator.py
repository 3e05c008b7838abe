"""Makes the capture that the shim would have made of a drawn server, with no process, and scores the analysis of it."""

from collections import Counter
from math import inf
from pathlib import Path

import numpy as np
from leakblame.analyze.analysis import Analysis
from leakblame.capture.format.folder import Manifest
from leakblame.capture.format.layout import Kind, Outcome
from leakblame.capture.model import EVENT, REQUEST, ROW, Capture, Counts, Process
from leakblame.capture.stacks import Frame, Stacks
from leakblame.capture.watched import Watched
from support.targets import generator

START, SECONDS = 1.0, 600.0
STARTED_AT = 1_800_000_000.0
ALWAYS_RECORDED, ALWAYS_LOGGED, YOUNG_SHARE = 1 << 20, 32 << 20, 128
PLENTY = 100


def label_name(number):
    return f"POST /{number}"


def rows_of(chance, server, ends, stack, blocks):
    """Sampled as in preload/sampler/sampler.c, and without the young dead, as in preload/rows/rows.c."""
    odds = -np.expm1(-blocks.size / server.interval) if server.interval else np.ones(len(blocks.size))
    odds[blocks.size >= ALWAYS_RECORDED] = 1
    rows = np.zeros(len(odds), ROW)
    rows["born"], rows["died"] = (
        ends[blocks.born] - 2e-6,
        np.append(ends, inf)[np.minimum(blocks.died, len(ends))] - 1e-6,
    )
    rows["size"], rows["scale"], rows["request"] = blocks.size, 1 / odds, blocks.born
    rows["stack"], rows["kind"] = stack, Kind.HEAP
    is_young = rows["died"] - rows["born"] < np.minimum(2, rows["died"] / YOUNG_SHARE)
    is_young &= (blocks.died - blocks.born <= blocks.died // YOUNG_SHARE) & (blocks.size < ALWAYS_LOGGED)
    return rows[(chance.random(len(odds)) < odds) & ~is_young]


def _counts(server, ends):
    """With ticks as far apart as the shim's."""
    ticks = np.unique(np.geomspace(1, len(ends), int(YOUNG_SHARE * np.log(len(ends) + 1))).round().astype(int)) - 1
    counts = {}
    for label in set(server.labels.tolist()):
        totals = (np.cumsum((server.labels == label) & (server.failed == failed))[ticks] for failed in (False, True))
        counts[label] = Counts(
            np.append(START, ends[ticks]), *(np.append(0.0, one) for one in totals), np.zeros(len(ticks) + 1)
        )
    return counts


def capture_of(server, seed=0):
    """Each use of memory is sampled with random numbers of its own, so adding one leaves the others as they were."""
    ends, stacks = START + SECONDS * server.times, Stacks()
    uses = [(line, blocks) for line, _, blocks in server.healthy]
    if server.leak:
        uses.insert(0, (server.leak.line, server.leak.blocks))
    rows = [np.zeros(0, ROW)]
    for number, (line, blocks) in enumerate(uses):
        stack = stacks.child(0, Frame(f"use_{line}", "server.py", line + 1, "python"))
        rows.append(rows_of(np.random.default_rng([seed, number]), server, ends, stack, blocks))
    requests = np.zeros(len(ends), REQUEST)
    requests["began"], requests["ended"], requests["label"] = ends - 3e-6, ends, server.labels
    requests["outcome"] = np.where(server.failed, Outcome.ERROR, Outcome.OK)
    end = ends[-1] + 0.01
    process = Process(1, 0, 0, ["server"], "server", 0.0, recorded=True, ended=end, exit_code=0, stopping=end)
    process.first_request, process.last_request, process.requests = START, ends[-1], len(ends)
    process.interval, process.counts = server.interval, _counts(server, ends)
    manifest = Manifest(2, 0, STARTED_AT, "", "", server.interval or 1, 0)
    labels = [label_name(number) for number in range(server.labels.max() + 1)]
    tables = np.concatenate(rows), requests, np.zeros(0, EVENT)
    return Capture(Path("simulated"), manifest, [process], *tables, labels, stacks, Watched(finished=end), end=end)


def samples_of(server):
    """How many of the leak's blocks a recording can expect to have."""
    size = server.leak.blocks.size
    return float(-np.expm1(-size / server.interval).sum()) if server.interval else len(size)


def _holds(interval, truth):
    return interval.low <= truth <= interval.high or np.isclose(interval.value, truth, rtol=1e-6)


def counted(server, analysis, found, is_measured):
    """What happened to one drawn server, as the names of the counts that it adds to."""
    leak, leaks = server.leak, [one for one in analysis.findings if one.verdict == "leak"]
    is_undecided = any(one.verdict == "undecided" for one in analysis.findings)
    is_clear = not leaks and not is_undecided
    happened = {
        "healthy": not leak,
        "false leak": not leak and leaks,
        "healthy undecided": not leak and is_undecided,
        "all-clear": is_clear,
        "false all-clear": is_clear and leak and leak.blocks.size.sum() > analysis.coverage.smallest_leak,
        "plain leak": leak and samples_of(server) >= PLENTY,
        "plain leak found": leak and samples_of(server) >= PLENTY and found,
        "found": found,
        "measured": is_measured,
        "covered": is_measured and _holds(found[0].rate.per_request, leak.rate),
    }
    return Counter(name for name, did in happened.items() if did)


def score(seed):
    server = generator.draw(seed)
    analysis, leak = Analysis(capture_of(server, seed)), server.leak
    found = [one for one in analysis.findings if one.verdict == "leak" and leak and one.site.line == leak.line + 1]
    return counted(
        server, analysis, found, len(found) == 1 and set(found[0].labels) == set(map(label_name, leak.labels))
    )


SHARES = {
    "All-clears beside a leak above the size that they quote": ("false all-clear", "all-clear"),
    "Healthy servers called `leak`": ("false leak", "healthy"),
    "Healthy servers with anything `undecided`": ("healthy undecided", "healthy"),
    "Leaks of 100 samples or more that were found": ("plain leak found", "plain leak"),
    "Leaks found as one finding with the right labels": ("measured", "found"),
    "Of those, 95% intervals that hold the true rate": ("covered", "measured"),
}
