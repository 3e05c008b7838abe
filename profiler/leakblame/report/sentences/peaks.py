"""The words for a peak, and for requests' own peaks."""

import re

from ...analyze.analysis import Analysis
from ...analyze.compare.peaks import PeakChange
from ...analyze.peak_evidence import AtSite, ByRequest, HighWater, Peak
from ...analyze.peaks.own_peaks import OwnPeaks
from ...analyze.tables.blame import Owner, library_lines, owner
from ...capture.stacks import Frame
from ...capture.symbols.source_lines import Sources
from ...sizes import MIB, format_size
from ...text import file_name
from . import request_log
from .phrases import Words, count, named, short_place, time_of_day

_MOST_LINES = 3
_LEAST_SHOWN = 1 / 20
"""A request or a line is shown if it has this share of the first one's bytes."""
_LEAST_LEFT_OVER = 16 * MIB
_DAY = 86400
_MANY_BLOCKS = 64
_ALL_SAMPLED = 4 * MIB
"""Twice the longest interval that the sampler chooses."""
_SAVES_MEMORY = re.compile(r"memory|chunk|batch_size|block_?size|dtype|sparse|stream|lazy|mmap|in_?place|^copy|n_jobs")
_ADVICE = {
    "request": "Refuse or split inputs this large, or work through them in pieces.",
    "concurrency": "Limit how many requests run at once, or the size of a batch. `leakblame size` says how many fit.",
    "backlog": "Give the queue a maximum size, and refuse or hold back work while it is full.",
    "load": "Load in place or from a mapped file, or let go of the old copy before the new one is made.",
    "garbage": "Break the reference cycle, so that it is freed at once, or call gc.collect() after such work.",
    "helpers": "Limit how many of them run at once. `leakblame size` allows one for each request.",
    "folded": "Give --rolling a larger size, so that more ended processes are kept.",
    "job": "Work through it in pieces, or allow for it in the limit.",
    "unrecorded": "Use the runtime's own profiler, or allow for it in the limit.",
    None: "Raise the limit, or make the largest holders smaller.",
}


def _line(site: Frame | None) -> str:
    return f"{short_place(site)} in {site.function[:70]}" if site and site.line else short_place(site)


def cause(peak: Peak) -> str:
    """What kind of peak it was, as a clause."""
    size, kept = format_size(peak.cause_bytes), format_size(peak.kept_bytes)
    backlog = "a backlog of queued work" + ", or a leak too new to prove," * peak.ran_out
    return {
        "request": f"one request took {size}",
        "concurrency": f"{peak.in_flight:,} requests at once took {size}",
        "backlog": f"{backlog} took {size}",
        "load": f"a load held two copies: {size}, besides the {kept} that is kept",
        "garbage": f"{size} of garbage was waiting for a collection",
        "helpers": f"{count(peak.helpers, 'helper process')} took {size} while requests were in flight",
        "folded": f"{size} was in processes that have ended, of which only counts are kept",
        "job": f"work outside any request took {size}",
        "unrecorded": f"{size} came and went in no recorded block",
        None: "memory ran out" if peak.ran_out else "that is the usual level",
    }[peak.cause]


def advice(peak: Peak) -> str:
    return _ADVICE[peak.cause] if peak.cause or (peak.is_notable and not peak.ran_out) else ""


def _request(one: ByRequest) -> str:
    label, share = f" ({one.label})" if one.label else "", ", as its share of a step" * one.is_shared
    where = f"{one.site_bytes / one.bytes:.0%} from {_line(one.site)}"
    return f"{format_size(one.bytes):>9}  request {one.id}{label}{share}, {where}"


def _site(one: AtSite) -> str:
    return f"{format_size(one.extra_bytes):>9}  from {_line(one.site)}"


def holders(peak: Peak) -> list[str]:
    """A line for each of the largest requests or, where requests are not the cause, for each of the largest lines."""
    if peak.cause in ("request", "concurrency") and peak.requests:
        shown = [one for one in peak.requests[:_MOST_LINES] if one.bytes >= _LEAST_SHOWN * peak.requests[0].bytes]
        return [*map(_request, shown)]
    sites = sorted(peak.sites, key=lambda one: -one.extra_bytes)[:_MOST_LINES]
    return [_site(one) for one in sites if one.extra_bytes >= max(_LEAST_SHOWN * peak.extra_bytes, MIB)]


def _options(site: AtSite, sources: Sources) -> str:
    """What the function that the user calls offers by way of taking less, to judge by its parameters' names."""
    called = next(iter(library_lines(site.stack)), None)
    if not called or not site.site or owner(site.site) != Owner.USER:
        return ""
    names = [name for name in sources.options(called) if _SAVES_MEMORY.search(name)][:_MOST_LINES]
    return f" {called.function}() takes {' and '.join(f'{name}=' for name in names)}." if names else ""


def _largest_site(peak: Peak, sources: Sources) -> tuple[list[str], str]:
    """Lines on the largest site's blocks and on the library that took them, and advice to match."""
    site = max(peak.sites, key=lambda one: one.extra_bytes, default=None)
    if not site or not site.site or peak.cause not in ("request", "concurrency", "job", "load"):
        return [], ""
    found, said = [], advice(peak)
    is_beneath = owner(site.site) == Owner.USER and sum(one.bytes for one in site.inside) >= site.extra_bytes / 2 > 0
    blocks = (site.inside[0].blocks if is_beneath else site.blocks) or 0
    if (
        blocks >= _MANY_BLOCKS
        and peak.cause == "job"
        and (not is_beneath or site.inside[0].bytes > site.extra_bytes / 2)
    ):
        found.append(f"About {blocks:,} large blocks from one line were alive at once.")
        said = "Have fewer alive at once: let each go before many more are made, or lower what sets their number."
    if not (
        folder := site.inside[0].line.module if is_beneath else site.site.module * (site.site.language == "python")
    ):
        return found, said
    package = sources.release(folder) or file_name(folder)
    if not is_beneath:
        found.append(f"{short_place(site.site)} is in {package}, and no line of yours called it.")
    else:
        found.append(f"Beneath {short_place(site.site)}, {package} took:")
        for line, size, number in site.inside[: _MOST_LINES + 1]:
            in_blocks = f"in {count(number, 'block')} " if number and size >= _ALL_SAMPLED * number else ""
            if size >= _LEAST_SHOWN * site.extra_bytes:
                found.append(f"{format_size(size):>9}  {in_blocks}at {_line(line)}   {sources.line(line)}".rstrip())
    avoid = f"If {package} need not hold that much, look for an option, a type of input or a release that avoids it."
    return found, f"{said} {avoid}{_options(site, sources)}"


def _size(size: float) -> str:
    return format_size(size) if size >= 1024 else "next to nothing"


def own(peaks: OwnPeaks) -> str:
    what = f"A {'request to' if peaks.unit == 'request' else 'step for'} {peaks.label or 'other labels'}"
    where = "" if peaks.device is None else f" on GPU {peaks.device}"
    said = f"{what} holds {_size(peaks.p50)} (p50), {_size(peaks.p99)} (p99) and at most {_size(peaks.most)}{where}"
    if not (by_body := peaks.by_body):
        return f"{said}."
    besides = f"{format_size(by_body.besides)} plus " if by_body.besides > peaks.p50 / 4 > 0 else ""
    return f"{said}: {besides}about {float(f'{by_body.times:.2g}'):,g} times its body."


def _where(peak: Peak) -> list[str]:
    found = []
    if len(peak.processes) > 1:
        shown = [f"{format_size(one.bytes)} in {named(one.process)}" for one in peak.processes[:_MOST_LINES]]
        more = len(peak.processes) - len(shown)
        found.append(f"By process: {', '.join(shown)}" + (f" and {more:,} more." if more else "."))
    if peak.device is None and (left := peak.bytes - peak.recorded_bytes) >= max(_LEAST_LEFT_OVER, peak.bytes / 10):
        found.append(
            f"Recorded blocks make up {format_size(peak.recorded_bytes)}. The other {format_size(left)} is in none: "
            "such as what allocators keep, static data, copied pages and the kernel's own."
        )
    return found


def _kept(peak: Peak, analysis: Analysis) -> list[str]:
    kept = sum(one.bytes for one in analysis.findings if one.verdict == "retention" and one.kind != "device")
    if peak.device is not None or peak.phase != "serving" or not peak.extra_bytes / 4 < kept <= peak.extra_bytes:
        return []
    return [f"The {format_size(kept)} of RETENTION may be what this left free. If so, a lower peak cures both."]


def describe(peak: Peak, analysis: Analysis) -> Words:
    capture, own_peaks = analysis.capture, analysis.own_peaks
    when = time_of_day(
        capture.manifest.started_at, peak.time, "%H:%M:%S" if capture.end < _DAY / 2 else "%Y-%m-%d %H:%M:%S"
    )
    summary = format_size(peak.bytes) + ("" if peak.device is None else f" on GPU {peak.device}") + f" at {when}"
    summary += (
        f", {peak.bytes / peak.limit:.0%} of {'the limit' if peak.device is None else 'its memory'}"
        if peak.limit
        else ""
    )
    if peak.phase == "start-up":
        summary += ", during start-up"
    elif peak.in_flight:
        summary += f", with {count(peak.in_flight, 'request')} in flight"
    labels = [one.label for one in peak.requests[:1]] if peak.cause in ("request", "concurrency") else []
    usual = [own(one) for one in own_peaks if one.label in labels and one.device == peak.device and one.count > 1]
    said = cause(peak) + request_log.when(peak.by_log).replace(", ", ". That happens ", 1)
    details = [f"{said[0].upper()}{said[1:]}.", *request_log.details(peak.by_log, "hold about as much")]
    inside, fix = _largest_site(peak, analysis.sources)
    return Words(
        summary, [*details, *holders(peak), *inside, *usual, *_where(peak), *_kept(peak, analysis)], fix or advice(peak)
    )


def change(found: PeakChange) -> str:
    what = {
        "start-up": "the peak during start-up",
        "serving": "the peak while serving",
        "request": f"the p99 of what a request to {found.label} holds",
        "step": f"the p99 of what a step for {found.label} holds",
    }[found.of] + ("" if found.device is None else f" on GPU {found.device}")
    said = f"{what} went from {format_size(found.before)} to {format_size(found.after)}"
    before, after = found.in_flight or (0, 0)
    return f"{said}, with {before:,} and then {after:,} requests in flight" if before != after else said


def high_water(mark: HighWater) -> str | None:
    if not mark.process:
        return None
    return (
        f"By the high-water mark (VmHWM) of {named(mark.process)}, memory may have reached {format_size(mark.bytes)}. "
        f"That is {format_size(mark.unexplained_bytes)} above the highest peak that was recorded. "
        "It was a mapped file, free memory inside an allocator, or memory that no recorded block shows."
    )
