"""The words for a `leak`, `bounded` or `undecided` finding about the blocks that one line allocated."""

from collections.abc import Iterator

from ...analyze.evidence import FullSize, Growth, HeldBy, LabelRate
from ...analyze.finding import Finding
from ...sizes import format_duration, format_size
from ...text import file_name
from . import fixes, holders
from .phrases import Words, count, short_place, time_of_day
from .rise import passed_limit

_SHORT_RUN_SECONDS = 180
"""A leak that was seen for less than this gets a caveat, since servers commonly hold a request's context until a
timeout of a minute or so."""
_MOST_LISTED = 4
_COUNTED = ("threads", "descriptors")
_WHAT = {
    "shm": " of shared memory",
    "pinned": " of pinned memory",
    "device": " of GPU memory",
    "mmap": " of mapped memory",
}
_ONLY_WHEN = {
    "error": ", only when the request fails",
    "aborted": ", only when the request is aborted",
    "in_flight": ", held by requests that do not end",
}
_THOSE_THAT = {"ok": "succeeded", "error": "failed", "aborted": "were aborted", "in_flight": "never ended"}
_SUMMARIES = {
    "start-up": "{size} loaded at start-up",
    "untouched": "{untouched} of address space reserved while serving and never touched",
    "warm-up": "{size} allocated once at {site}",
    "filled": "{size} cache at {site}, full since {since} into the run",
    "limited": "{size} in a cache at {site}, which has a limit and is not full yet",
    "evicts": "{size} at {site}, where new blocks replace old ones",
    "sawtooth": "up to {size} at {site}, which builds up and is freed again",
    "garbage": "up to {size} of cyclic garbage from {site}, which waits for a full collection",
    "released": "{size} at {site}, freed once the traffic stopped",
    "concave": "{size} at {site} is still growing, but ever more slowly",
    "paused": "{size} at {site} grew until just before the end, so it is too early to tell whether it has stopped",
    "idle": "{size} at {site} grew for as long as the process was working, and it has been idle since",
    "thin": "{size} at {site} came from too few allocations or samples to show a trend",
    "young": "{size} at {site}, in a run too short to judge",
    "recent": "{size} at {site} grew too late in the run to judge",
    "long-lived": "{size} at {site}, where allocations last for most of the run and could hide a leak",
    "maybe-garbage": "{size} at {site} keeps growing, but may be cyclic garbage awaiting a collection",
    "maybe-replacing": "{size} newly allocated at {site}, but no overall growth: a cache may be replacing entries",
    "maybe-warming": "{size} at {site} is growing, but start-up may not be over",
    "maybe-names": "{size} of small objects at {site} is growing, but may be names in CPython's lookup cache",
    "maybe-limited": "{size} at {site} is growing, but may be filling a container that has not reached its limit yet",
}
_RUN_LONGER = "Record a run about four times as long."
_ADVICE = {
    "concave": f"A cache that is filling looks like this. {_RUN_LONGER}",
    "paused": f"It may be a cache that has just filled. {_RUN_LONGER}",
    "idle": "If it was only loading, that is harmless. If it ran out of work, this is likely a leak: keep it busy "
    "until the recording ends.",
    "thin": "Record more of its work, or sample more finely with --sample 4K or --exact.",
    "young": "Record at least ten seconds of its work.",
    "recent": _RUN_LONGER,
    "long-lived": _RUN_LONGER,
    "maybe-garbage": "Call gc.collect() near the end of the run, or record until a full garbage collection has run.",
    "maybe-replacing": "Record for longer, or record without interruption from the start, with `leakblame run`.",
    "maybe-warming": "Record for longer: over ten seconds, or many minutes if it is a JVM.",
    "maybe-names": "Record for longer. That cache stops growing at 4,096 names, and a leak does not.",
    "maybe-limited": "See that the container keeps to its limit, or record until it is full.",
    "garbage": "If that is too much, break the cycle (often an exception in its own frame) or call gc.collect().",
}
_IF_MAJOR = {
    "start-up": (
        "Part of it was loaded lazily, once the work had begun. It ends once all is loaded.",
        "Load it before serving, or allow for it in the limit.",
    ),
    "warm-up": ("It has not grown since.", "Allow for it in the limit, or load less."),
    "filled": ("It has not grown since.", "If that is too much, give the cache a lower limit."),
    "evicts": ("It stays at about this size.", "If that is too much, keep fewer of them, or for less long."),
    "limited": ("It ends at its library's limit.", "If that is too much, lower the limit."),
    "sawtooth": ("It ends at about this size each time.", "If that is too much, have it freed more often."),
    "released": ("It ends when the traffic lets up.", "Limit how much work may queue up."),
    "garbage": ("It grows until each full collection. Python makes those rarer the more objects it has.", ""),
}
"""Where the growth ends, and what to change, for what is bounded and a large part of the rise."""
_BLOCKS = {
    "container": "A list, dict or other container keeps growing. The request that happens to resize it is not the "
    "cause, so none is named.",
    "larger-blocks": "Each allocation here is freed, but is replaced by a larger one.",
    "recycled": "These are dicts, lists, tuples or floats, whose memory Python reuses. The line and the label may be "
    "those of the code that first allocated it, so no request is named.",
    "pool-steps": "A memory pool grew in large pieces. The request that found it empty may not be the cause, so none "
    "is named, and the line and the label may be wrong.",
    "lost-and-recycled": "Python reuses the memory of such objects, so the line may be that of an earlier object.",
}
_ATTRIBUTIONS = {
    "statistical": "No request owns this memory. It is tied to requests statistically: it grows as their count does.",
    "inferred": "The label is inferred: a pool thread, or a task that outlived its request, allocated this.",
    "batch": "Requests ran in batches. Those blamed are the ones whose batches leaked, whatever else was in them.",
}
_FIXES = {
    None: "Find what keeps the memory allocated at {site}, and free it or give it a limit.",
    "container": "Empty the container that grows at {site}, or give it a limit.",
    "larger-blocks": "Limit the size of the buffer or string that grows at {site}.",
    "segments": "Close and unlink each segment made at {site} when its request is done, or reuse one.",
    "region": "The model keeps a request, response, tensor or exception, each of which holds part of the shared "
    "memory region. Drop those references before execute() returns.",
    "tensors": "Tensors outlive their request. Look for lists, caches and saved exceptions that hold them.",
}


def _listed(items: list[str], separator: str = ", ") -> str:
    more = len(items) - _MOST_LISTED
    return separator.join(items[:_MOST_LISTED]) + (f" and {more} more" if more > 0 else "")


def _rate(finding: Finding) -> str:
    what, rate = _WHAT.get(finding.kind or "", ""), finding.rate.per_request
    names = sorted(finding.labels, key=lambda name: -finding.labels[name])
    where = f" in {_listed(names)}" if names else ""
    if rate is None:
        return f"{format_size(finding.rate.per_second or 0)}{what} per second{where or ', outside any request'}"
    low, high = format_size(rate.low), format_size(rate.high)
    bounds = f" ({low} to {high})" if low != high else ""
    where = where if finding.label is None else f" in {finding.label}"
    return f"{format_size(rate.value)}{what} per request{bounds}{where}{_ONLY_WHEN.get(finding.outcome or '', '')}"


def _bursts(growth: Growth) -> str:
    def clock(seconds: float) -> str:
        return time_of_day(growth.started_at, seconds, "%H:%M:%S")

    spans = [f"{clock(start)} to {clock(end)} ({format_duration(start)} into the run)" for start, end in growth.bursts]
    day = time_of_day(growth.started_at, growth.bursts[0][0], "%Y-%m-%d (%Z)")
    return f"It came in {len(spans)} bursts, from {day}: {_listed(spans)}."


def _label_rate(rate: LabelRate) -> str:
    return f"{format_size(rate.per_request)} in {rate.label}{_ONLY_WHEN.get(rate.outcome or '', '')}"


def _when_and_whom(finding: Finding, growth: Growth) -> Iterator[str]:
    if growth.bursts:
        yield f"{_bursts(growth)} The rate shown is an average."
    elif growth.since is not None:
        since = time_of_day(growth.started_at, growth.since)
        yield f"It has grown at this rate since {since}, {format_duration(growth.since)} into the run."
    if growth.requests_with_outcome and finding.rate.per_request and finding.outcome:
        each = finding.rate.per_request.value * (finding.rate.requests_seen or 0) / growth.requests_with_outcome
        those = f"{growth.requests_with_outcome:,} that {_THOSE_THAT[finding.outcome]}"
        yield f"That is {format_size(each)} for each of the {those}."
    if waiting := growth.open_requests:
        ages = f"The oldest has been open for {format_duration(waiting.oldest_seconds)}, and half for over"
        if waiting.count == 1:
            yield f"It is held by one request, which has been open for {format_duration(waiting.oldest_seconds)}."
        else:
            yield f"{waiting.count:,} requests are still open. {ages} {format_duration(waiting.median_seconds)}."
    if len(growth.rates) > 1:
        yield f"Per request: {_listed([_label_rate(rate) for rate in growth.rates], '; ')}."
    for rate in [rate for rate in growth.rates if rate.by_outcome][:_MOST_LISTED]:
        each_of = (
            f"{format_size(each)} if it {_THOSE_THAT[outcome].replace('were', 'was')}"
            for outcome, each in rate.by_outcome
        )
        yield f"A request in {rate.label} left {' and '.join(each_of)}."


def _caveats(finding: Finding, growth: Growth) -> Iterator[str]:
    if growth.longest_life:
        life = format_duration(growth.longest_life)
        yield f"Other blocks from this line are freed, within {life}. Only older ones are counted."
    if growth.seconds_seen < _SHORT_RUN_SECONDS:
        seen = format_duration(growth.seconds_seen)
        yield f"It was seen for {seen}. A timeout or cache that lets go later would look the same."
    if growth.own_allocator:
        yield "Blocks inside that allocator are not seen. This is its resident memory, and the line that maps more."
    if growth.may_be_turnover:
        yield "Total memory varies too much to confirm this. A cache replacing its old entries would look the same."
    if note := _BLOCKS.get(growth.blocks or "") or _ATTRIBUTIONS.get(finding.rate.attribution or ""):
        yield note
    kept = [
        count(round(amount), kind[:-1]) if kind in _COUNTED else format_size(amount) + _WHAT.get(kind, " of the heap")
        for kind, amount in growth.also_kept
        if kind != "gaps" and (kind != "threads" or not (finding.held_by and finding.held_by.has_threads))
    ]
    if kept:
        yield f"The same holder keeps {' and '.join(kept)}."
    if gaps := dict(growth.also_kept).get("gaps"):
        yield f"The allocator also keeps {format_size(gaps)} of free memory, which grows in step with this."
    names = growth.segments
    if len(names) > _MOST_LISTED and growth.blocks == "segments":
        yield f"{len(names):,} segments have piled up, such as {names[0]}."
    elif names:
        some = " and ".join(names[:_MOST_LISTED])
        yield f"The use inside {some} keeps rising." if growth.blocks == "region" else f"{some} keeps growing."


def _leak(finding: Finding, growth: Growth) -> Words:
    where = f"{len(finding.pids)} processes" if len(finding.pids) > 1 else f"process {finding.pid}"
    served = finding.rate.requests_seen
    seen = format_duration(growth.seconds_seen) if served is None else count(served, "request")
    so_far = f"{format_size(finding.bytes)} so far in {where}, with no plateau over {seen}."
    if growth.since is not None:
        so_far = f"{format_size(finding.bytes)} so far in {where}, and still growing."
    advice = _FIXES.get(growth.blocks, _FIXES[None]).format(site=short_place(finding.site))
    if own := growth.own_allocator:
        advice = (
            f"{file_name(own.library)} has an allocator of its own, and does not free something in it. Try its newest "
            "release, or send this finding to its maintainers. Until then, restart workers."
        )
    elif growth.open_requests:
        advice = "Give these requests a timeout, or limit what each may hold while it is open."
        if finding.rate.per_request:
            advice += " If their clients were answered, the server or framework fails to end them: try a newer release."
    elif by_its_holder := fixes.fix(finding):
        advice = (
            f"{by_its_holder} Unlink each segment too, if it has a name."
            if growth.blocks == "segments"
            else by_its_holder
        )
    elif growth.had_no_full_collection:
        advice += " No full garbage collection ran while recording, so first check whether gc.collect() frees it."
    details = [so_far, *_when_and_whom(finding, growth), *_caveats(finding, growth)]
    return Words(_rate(finding) + holders.what_piles_up(finding, growth), details, advice)


def _limited(held_by: HeldBy, size: str, full: FullSize, is_major: bool) -> Words:
    filled = f"{held_by.items or 0:,} of at most {count(held_by.max_items or 0, 'item')}"
    summary = f"{size} in {held_by.path}, which has {filled} and will reach about {format_size(full.bytes)}"
    if full.limit:
        return Words(summary, advice=f"That would pass {passed_limit(full)}. Lower its maximum size.")
    return Words(summary, advice="If that is too much, lower its maximum size." * is_major)


def describe(finding: Finding, growth: Growth) -> Words:
    if finding.verdict == "leak":
        return _leak(finding, growth)
    size, site = format_size(finding.bytes) + _WHAT.get(finding.kind or "", ""), short_place(finding.site)
    if growth.full_size and finding.held_by:
        return _limited(finding.held_by, size, growth.full_size, finding.is_major)
    if growth.bursts and finding.reason != "idle":
        advice = f"A cache that is filling would not stop and start. See what ran at those times. {_RUN_LONGER}"
        return Words(f"{size} at {site} grew in bursts, and may do so again", [_bursts(growth)], advice)
    summary = _SUMMARIES[finding.reason].format(
        size=size, site=site, since=format_duration(growth.since or 0), untouched=format_size(growth.untouched)
    )
    advice = _ADVICE.get(finding.reason, "")
    if finding.reason == "thin" and growth.is_exact:
        advice = f"A memory pool grows in jumps like these, so this may be no leak. {_RUN_LONGER}"
    if finding.reason == "young" and finding.rate.requests_seen is not None:
        advice = "Record at least a few hundred requests."
    held_by = finding.held_by
    if (
        finding.reason == "filled"
        and finding.is_major
        and not finding.known_cause
        and not (held_by and held_by.max_items)
    ):
        summary = f"{size} at {site} built up until {format_duration(growth.since or 0)} into the run, and has stayed"
        summary += f", held by {held_by.path}" if held_by and held_by.path else ""
        details = ["That is a cache that has filled, or work that was taken in all at once."]
        return Words(summary, details, "If that is too much, give the cache a lower limit, or take less work in ahead.")
    if finding.verdict == "bounded" and held_by and held_by.path:
        summary += f", held by {held_by.path}"
    if finding.verdict == "bounded" and held_by and held_by.cycle:
        summary += f". The cycle is {holders.cycle(held_by.cycle)}"
        summary += f", at {short_place(held_by.stored_at)}" if held_by.stored_at else ""
        advice = f"If that is too much: {fixes.garbage(held_by, is_collected=True)}"
    if finding.is_major and finding.reason in _IF_MAJOR:
        gaps = dict(growth.also_kept).get("gaps")
        kept = [f"Of what was collected, the allocator keeps {format_size(gaps)} free."] if gaps else []
        return Words(summary, [_IF_MAJOR[finding.reason][0], *kept], advice or _IF_MAJOR[finding.reason][1])
    return Words(summary, advice=advice)
