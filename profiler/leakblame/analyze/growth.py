"""The verdicts `leak`, `bounded` and `undecided`, in words."""

from collections.abc import Iterator

import numpy as np

from ..capture.header import Kind
from ..capture.image import Array
from ..capture.model import Flag
from ..sizes import MIB, format_duration, format_size
from . import blamed, measure
from .blamed import place
from .cases import Case, Judge
from .finding import Finding
from .shape import Reason

_SMALLEST_SHOWN = 128 << 10
_MOST_SHOWN = 12
# Servers commonly hold a request's context until a timeout of a minute or so.
_SHORT_RUN_SECONDS = 180
_WHAT = {
    "shm": " of shared memory",
    "pinned": " of pinned memory",
    "device": " of GPU memory",
    "mmap": " of mapped memory",
}
_RUN_LONGER = "Record a run about four times as long."
_ADVICE = {
    Reason.CONCAVE: f"A cache that is filling looks like this. {_RUN_LONGER}",
    Reason.PAUSED: f"It may be a cache that has just filled. {_RUN_LONGER}",
    Reason.THIN: "Send more requests, or sample more finely with --sample 4K or --exact.",
    Reason.YOUNG: "Record at least a few hundred requests, or ten seconds if none are marked.",
    Reason.MAYBE_GARBAGE: "Call gc.collect() near the end of the run, or run until a full collection has come.",
    Reason.MAYBE_REPLACING: "Record for longer, or from the start and with no gap under `leakblame run`.",
    Reason.MAYBE_WARMING: "Record for longer: over ten seconds, or many minutes if it is a JVM.",
    Reason.MAYBE_NAMES: "Record for longer. That cache stops growing at 4,096 names, and a leak does not.",
    Reason.GARBAGE: "If that is too much, break the cycle (often an exception in its own frame) or call gc.collect().",
}


def _rate(finding: Finding) -> str:
    what = _WHAT.get(finding.kind or "", "")
    if finding.bytes_per_request is None:
        return f"{format_size(finding.bytes_per_second or 0)}{what} per second, outside any request"
    low, high = format_size(finding.bytes_per_request_low or 0), format_size(finding.bytes_per_request_high or 0)
    bounds = f" ({low} to {high})" if low != high else ""
    if finding.label is not None:
        where = f" in {finding.label}"
    else:
        names = sorted(finding.labels, key=lambda name: -finding.labels[name])
        where = f" in {', '.join(names[:3])}" + (f" and {len(names) - 3} more" if names[3:] else "") if names else ""
    outcome = ", only when the request fails" if finding.outcome == "error" else ""
    return f"{format_size(finding.bytes_per_request)}{what} per request{bounds}{where}{outcome}"


def _segments(judge: Judge, finding: Finding) -> str:
    capture = judge.kept.capture
    rows = capture.rows[finding.rows]
    if (rows["kind"] == Kind.SHM_POOL).all():
        inodes = set(rows["address"].tolist())
        names = [segment.name for segment in capture.segments if segment.inode in inodes]
        how = "The use inside {} keeps rising"
    else:
        names = [capture.segments[at].name for at in np.unique(rows["address"]).tolist()]
        how = f"{len(names):,} segments have piled up, such as {{}}" if len(names) > 4 else "{} keeps growing"
    finding.facts["segments"] = names[:100]
    return how.format(names[0] if len(names) > 4 else " and ".join(names)) + "."


def _describe_leak(judge: Judge, case: Case, finding: Finding) -> None:
    kept, site = judge.kept, place(finding.site)
    finding.summary = _rate(finding)
    where = f" in {len(finding.pids)} processes" if len(finding.pids) > 1 else f" in process {finding.pid}"
    if finding.requests_seen is None:
        seen = format_duration(case.axis.length(kept.process[case.rows]))
    else:
        seen = f"{finding.requests_seen:,} requests"
    finding.details.append(f"{format_size(finding.bytes or 0)} so far{where}, with no plateau over {seen}.")
    if failed := finding.facts.get("failed_requests"):
        each = (finding.bytes_per_request or 0) * (finding.requests_seen or 0) / float(str(failed))
        finding.details.append(f"That is {format_size(each)} for each of the {failed:,} that failed.")
    finding.advice = f"Find what keeps the memory allocated at {site}, and free it or bound it."
    if (seconds := float(np.ptp(kept.born[case.rows]))) < _SHORT_RUN_SECONDS:
        finding.details.append(
            f"It was seen for {format_duration(seconds)}. A timeout or cache that lets go later would look the same."
        )
    own = judge.survivors(case.rows)
    if case.is_chain:
        finding.details.append("A container keeps growing. The request that resizes it is innocent, so none is named.")
        finding.advice = f"Bound or empty the container that grows at {site}."
    elif (kept.flags[own] & Flag.RECYCLABLE).all():
        finding.details.append(
            "These are dicts, lists, tuples or floats, which Python recycles: the line and the label may be those "
            "of an earlier user, and no request is named."
        )
    elif finding.attribution == "statistical":
        finding.details.append(
            "No request owns this memory. It is tied to them statistically, by their counts over time."
        )
    elif finding.attribution == "inferred":
        finding.details.append("The label is inferred: a pool thread or a late task allocated this.")
    elif finding.attribution == "batch":
        finding.details.append("Requests were served in batches, so each shares its batch's blame.")
    if finding.kind == "shm":
        finding.details.append(_segments(judge, finding))
        if (kept.kind[own] == Kind.SHM).all():
            finding.advice = f"Close and unlink each segment made at {site} when its request is done, or reuse one."
        else:
            finding.advice = (
                "The model keeps a request, response, tensor or exception, each of which holds part of the region. "
                "Drop those references before execute() returns."
            )
    elif (kept.kind[own] == Kind.TENSORS).all():
        finding.advice = "Tensors outlive their request. Look for lists, caches and saved exceptions that hold them."
    in_python = finding.site and finding.site.language == "python" and kept.family[own[0]] == 0
    if in_python and judge.last_collection[kept.process[own]].max() < kept.born[own].min():
        finding.advice += " No full garbage collection came in this run, so see first whether gc.collect() frees it."


def _describe_other(judge: Judge, case: Case, finding: Finding) -> None:
    kept, reason, site = judge.kept, case.shape.reason, place(finding.site)
    if reason in (Reason.SAWTOOTH, Reason.GARBAGE):
        finding.bytes = finding.bytes_low = finding.bytes_high = round(max(case.shape.height, finding.bytes or 0))
    size = format_size(finding.bytes or 0) + _WHAT.get(finding.kind or "", "")
    since = format_duration(case.axis.time_at(int(kept.process[case.rows[0]]), case.shape.since))
    finding.summary = {
        Reason.WARM_UP: f"{size} allocated once at {site}",
        Reason.FILLED: f"{size} cache at {site}, full since {since} into the run",
        Reason.EVICTS: f"{size} at {site}, where new blocks replace old ones",
        Reason.SAWTOOTH: f"up to {size} at {site}, which builds up and is freed again",
        Reason.GARBAGE: f"up to {size} of cyclic garbage from {site}, which waits for a full collection",
        Reason.RELEASED: f"{size} at {site}, freed once the traffic stopped",
        Reason.CONCAVE: f"{size} at {site} is still growing, but ever more slowly",
        Reason.PAUSED: f"{size} at {site} grew until just before the end",
        Reason.THIN: f"{size} at {site} came in too few steps or samples to show a trend",
        Reason.YOUNG: f"{size} at {site}, in a run too short to judge",
        Reason.MAYBE_GARBAGE: f"{size} at {site} keeps growing, but may be cyclic garbage awaiting a collection",
        Reason.MAYBE_REPLACING: f"{size} of new blocks at {site}, but no growth in all: a cache may be turning over",
        Reason.MAYBE_WARMING: f"{size} at {site} is growing, but start-up may not be over",
        Reason.MAYBE_NAMES: f"{size} of small objects at {site} is growing, but may be names in CPython's lookup cache",
    }[reason]
    finding.advice = _ADVICE.get(reason, "")
    if reason == Reason.THIN and not kept.variance[case.rows].any():
        finding.advice = (
            f"A pool grows in steps like these, and the request behind a step may be innocent. {_RUN_LONGER}"
        )
    if finding.verdict == "bounded":
        finding.bytes_per_request = finding.bytes_per_request_low = finding.bytes_per_request_high = None
        finding.bytes_per_second, finding.requests, finding.request_bytes = None, [], []


def _is_worth_showing(judge: Judge, case: Case) -> bool:
    if case.verdict == "undecided" and case.grew_like_a_leak:
        return True  # an all-clear promises that a leak of its size would have shown
    survivors = judge.survivors(case.rows)
    # One or two samples of small blocks are what any healthy process has somewhere.
    solid = len(survivors) >= 4 or judge.kept.size[survivors].sum() >= MIB or case.shape.height
    smallest = _SMALLEST_SHOWN // (1 if judge.kept.variance[case.rows].any() else 4)
    return bool(solid and max(judge.level(case.rows), case.shape.height) >= smallest)


def _lump(judge: Judge, rows: Array, reason: Reason, summary: str) -> Finding:
    finding = Finding("bounded", None, None, 0, "", reason=reason.value)
    measure.amount(judge, rows, finding)
    measure.origin(judge, rows, finding)
    finding.stack, finding.site = blamed.typical_stack(judge.kept, rows)
    finding.summary = summary.format(format_size(finding.bytes or 0) + _WHAT.get(finding.kind or "", ""))
    return finding


def _start_up(judge: Judge) -> Iterator[Finding]:
    kept = judge.kept
    # Only processes that lasted to the end, or recycled workers would each count their own copy.
    at_end = kept.serving.stop[kept.process] >= min(
        kept.serving.tree_stop - 1, max(kept.serving.tree_last, 0) or np.inf
    )
    lasting = kept.survives & at_end
    for family in np.unique(kept.family).tolist():
        rows = np.flatnonzero(kept.start_up & lasting & (kept.family == family))
        if kept.weight[rows].sum() >= _SMALLEST_SHOWN:
            yield _lump(judge, rows, Reason.START_UP, "{} loaded at start-up")
    rows = np.flatnonzero(lasting & ~kept.start_up & (kept.untouched > 0))
    if (untouched := kept.untouched[rows].sum()) >= 16 * MIB:
        summary = f"{format_size(untouched)} of address space reserved while serving and never touched"
        yield _lump(judge, rows, Reason.UNTOUCHED, summary)


def find_growth(judge: Judge, cases: list[Case]) -> Iterator[Finding]:
    for verdict in ("leak", "undecided", "bounded"):
        chosen = [c for c in cases if c.verdict == verdict and (verdict == "leak" or _is_worth_showing(judge, c))]
        chosen.sort(key=lambda case: -max(judge.level(case.rows), case.shape.height))
        for case in chosen if verdict == "leak" else chosen[:_MOST_SHOWN]:
            finding = measure.measure(judge, case)
            (_describe_leak if verdict == "leak" else _describe_other)(judge, case, finding)
            yield finding
    yield from _start_up(judge)
