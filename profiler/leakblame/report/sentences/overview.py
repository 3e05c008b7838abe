"""The sentences around the findings, which the terminal and the page share. They are made from the JSON document."""

import os
import signal
from typing import Any

from ...analyze.peak_evidence import LEAST_NOTABLE
from ...analyze.views.profile import GROUPS
from ...capture.format.image import Array
from ...sizes import format_duration, format_size
from ...text import file_name
from . import gpu
from .holders import article
from .phrases import count, signal_name

Json = dict[str, Any]

PART_NAMES = {
    "before_attach": "from before the attach",
    "heap": "live heap",
    "python": "Python objects",
    "allocator": "free, kept by the allocator",
    "unrecorded_heap": "heap, live or free (not recorded)",
    "mmap": "direct mmap",
    "stacks": "thread stacks",
    "static": "programs' static data",
    "jvm": "JVM",
    "shm": "shared memory",
    "pinned": "pinned",
    "page_cache": "page cache (reclaimable)",
    "kernel": "kernel",
    "leakblame": "leakblame's own",
    "unexplained": "unexplained",
}
_OWNERS = ("hidden", "system", "native", "standard", "library", "user")
_KINDS = {
    "heap": "the heap",
    "python": "Python objects",
    "mmap": "mappings",
    "shm": "shared memory",
    "pinned": "pinned memory",
    "device": "GPU memory",
    "jvm": "the JVM's heap",
}
_MOST_BLIND_SPOTS = 4
_MOST_ENTRIES = 4
_MOST_GPUS = 16
_MOST_HOLDERS = 6
_MOST_NOT_LEAKS = 6
_MOST_PEAKS = 4
_OUTWEIGHS = 0.9
"""A peak comes before a finding of about its own size, such as what the allocator kept of it."""
_MOST_SCRAPS = 3
_SCRAPS_SHARE = 1 / 20
"""Lines that could not be judged are scraps while they add up to under this share of the leaks and of
the other large findings."""
_LEAST_RISE = 1 << 20
"""A smaller change is within the noise of the kernel's counters."""
_DEATHS = ("limit", "worker-died")
_CRASHES = (signal.SIGABRT, signal.SIGSEGV, signal.SIGBUS, signal.SIGILL, signal.SIGFPE)


def heading(document: Json) -> str:
    runs = document["runs"]
    served = sum(sum(run["requests"].values()) for run in runs)
    what = runs[0]["capture"] if len(runs) == 1 else count(len(runs), "replica")
    seconds = format_duration(max(run["seconds"] for run in runs))
    state = " so far" if any(run["running"] for run in runs) else ""
    if since := min(run["since"] or 0 for run in runs):
        seconds = f"from {format_duration(since)} to {seconds} into the run"
    processes = len(document["processes"]) + sum(one["processes"] for run in runs for one in run["folded"])
    return f"{what}: {count(served, 'request')}, {count(processes, 'process')}, {seconds}{state}"


def _total_rise(document: Json) -> dict[str, int]:
    """The runs' figures, summed over the replicas. Empty if any of them has none, or only some findings are shown."""
    rises = [run["rise"] for run in document["runs"]]
    names = "start_bytes", "end_bytes", "explained_bytes", "unexplained_bytes"
    return (
        {name: sum(one[name] for one in rises) for name in names} if all(rises) and "filtered" not in document else {}
    )


def rise(document: Json) -> str:
    """The report's first words."""
    highest = next((one for one in document["peaks"] if one["kind"] == "host"), None)
    is_news = (
        highest and highest["is_notable"] and highest["extra_bytes"] >= LEAST_NOTABLE and "filtered" not in document
    )
    whose = "Its" if len(document["runs"]) == 1 else "One replica's"
    return (
        f"{_rise(document)} {whose} peak was {format_size(highest['bytes'])}."
        if highest and is_news and _rise(document)
        else _rise(document)
    )


def _rise(document: Json) -> str:
    if not (total := _total_rise(document)):
        return ""
    start, end, limit = total["start_bytes"], total["end_bytes"], document["accounting"]["limit_bytes"]
    of_limit = f" of a {format_size(limit)} limit" if limit else ""
    when = "while serving" if any(run["requests"] for run in document["runs"]) else "after start-up"
    if abs(end - start) < _LEAST_RISE:
        return f"Memory did not rise {when}. It ended at {format_size(end)}{of_limit}."
    change = f"{'rose' if end > start else 'fell'} {format_size(abs(end - start))}"
    return f"Memory {change} {when}, from {format_size(start)} to {format_size(end)}{of_limit}."


def _percent(size: float, total: dict[str, int]) -> str:
    whole = total["explained_bytes"] + total["unexplained_bytes"] if total else 0
    return f"{100 * size / whole:.0f}%" if whole >= _LEAST_RISE and size >= whole / 200 else ""


def title(finding: Json) -> str:
    return "COPIED" if finding["reason"] == "copy-on-write" else str(finding["verdict"].upper())


def share(finding: Json, document: Json) -> str:
    percent = _percent(finding["rise_bytes"], _total_rise(document))
    return percent and f"{percent} of the rise ({format_size(finding['rise_bytes'])})"


def whole_findings(document: Json) -> list[int]:
    """The indices of the findings that are shown in full."""
    small = scraps(document)
    return [
        at
        for at, one in enumerate(document["findings"])
        if (one["verdict"] != "bounded" and one not in small)
        or one["facts"].get("is_major")
        or one["facts"].get("passes_limit")
    ]


def whole_peaks(document: Json) -> list[int]:
    """The indices of the peaks that are shown in full: for each pool of memory and each phase, the highest that stands
    out. One at which memory ran out has a finding instead."""
    chosen: dict[object, int] = {}
    for at, one in enumerate(document["peaks"] if "filtered" not in document else ()):
        if one["is_notable"]:
            chosen.setdefault((one["device"], one["phase"]), at)
    return [at for at in chosen.values() if not document["peaks"][at]["ran_out"]][:_MOST_PEAKS]


def peaks_come_first(document: Json) -> bool:
    """Whether a peak says more about why memory was high than any finding does."""
    peaks = [document["peaks"][at] for at in whole_peaks(document)]
    if any(one["reason"] == "garbage" and one["facts"].get("is_major") for one in document["findings"]):
        peaks = [one for one in peaks if one["cause"] != "garbage"]  # the finding has its cycle
    extra = max((one["extra_bytes"] for one in peaks), default=0)
    return all(
        one["verdict"] not in ("leak", *_DEATHS) and one["rise_bytes"] * _OUTWEIGHS < extra
        for one in document["findings"]
    )


def rest(document: Json) -> str:
    """The one line for all that is not shown in full."""
    return " ".join(filter(None, (_rest_of_the_rise(document), _scraps_line(scraps(document)))))


def _rest_of_the_rise(document: Json) -> str:
    if not (total := _total_rise(document)):
        return ""
    shown = sum(document["findings"][at]["rise_bytes"] for at in whole_findings(document))
    parts = {"is in small findings": total["explained_bytes"] - shown, "is unexplained": total["unexplained_bytes"]}
    said = [
        f"{format_size(size)} ({percent}) {what}" for what, size in parts.items() if (percent := _percent(size, total))
    ]
    return f"Of the rise, {' and '.join(said)}." if said else ""


def blindness(document: Json) -> Json | None:
    """Describes the report's blind spots, or returns None if it has none. The result has the shape of a finding, and is
    shown before the findings."""
    runs = document["runs"]
    texts = [
        f"{run['capture']}: {spot['text']}" if len(runs) > 1 else spot["text"]
        for run in runs
        for spot in run["coverage"]["blind_spots"]
    ]
    if not texts:
        return None
    details = [f"Also, {text}." for text in texts[1:_MOST_BLIND_SPOTS]]
    if len(texts) > _MOST_BLIND_SPOTS:
        details.append(f"--json lists {len(texts) - _MOST_BLIND_SPOTS:,} more.")
    has_answer = any(finding["verdict"] in ("leak", "limit") for finding in document["findings"])
    return {"title": "INCOMPLETE" if has_answer else "CANNOT TELL", "summary": texts[0], "details": details}


def covered(runs: list[Json]) -> str:
    coverages = [run["coverage"] for run in runs]
    *kinds, last = [words for kind, words in _KINDS.items() if any(kind in one["kinds"] for one in coverages)] or [
        "nothing"
    ]
    what = f"{', '.join(kinds)} and {last}" if kinds else last
    who = count(sum(len(one["pids"]) for one in coverages), "process")
    start, end = min(one["start"] for one in coverages), max(one["end"] for one in coverages)
    when = f"from {format_duration(start) if start else 'the start'} to {format_duration(end)} into the run"
    missing = [str(pid) for one in coverages for pid in one["unrecorded_pids"]]
    more = ", …" if missing[5:] else ""
    but = f" It does not cover the heap of process {', '.join(missing[:5])}{more}." if missing else ""
    return f"This covers {what} in {who}, {when}.{but}"


def _joined_log(log: Json, document: Json) -> str:
    said = (
        f"{log['file']} gave {count(log['requests'], 'request')}, and was joined to the capture by {log['id_field']}."
    )
    compared = [
        *(one["facts"] for one in document["findings"]),
        *(one for one in document["peaks"] if one["is_notable"]),
    ]
    if any((one.get("log") or {}).get("guilty") for one in compared):
        return said
    grouped = f" or grouped by {log['label_field']}" if log["label_field"] else ""
    return f"{said} No leak or peak is tied to a request in it, so nothing is compared{grouped}."


def log_lines(document: Json) -> list[str]:
    """A line that says what was read from the request log, if there was one."""
    found = []
    for log in filter(None, (run["request_log"] for run in document["runs"])):
        if log["id_field"]:
            found.append(_joined_log(log, document))
            continue
        label = f", labelled by {log['label_field']}" if log["label_field"] else ", with no label"
        left_out = [count(log["other_lines"], "other line")] if log["other_lines"] else []
        if log["outside_the_capture"]:
            left_out.append(f"{count(log['outside_the_capture'], 'request')} at other times")
        rest = f" Left out: {' and '.join(left_out)}." if left_out else ""
        found.append(f"{log['file']} gave {count(log['requests'], 'request')}{label}.{rest}")
    return found[:1]


def _is_telling(bounded: Json) -> bool:
    return (
        bounded["kind"] in ("jvm", "page-cache") or bounded["reason"] == "limited" or "known_cause" in bounded["facts"]
    )


def not_leaks(document: Json) -> list[int]:
    """The indices of the `bounded` findings that are worth a line: one for each site that someone could change. What
    was loaded at start-up is in the footprint instead."""
    findings, chosen, whole = document["findings"], dict[object, int](), whole_findings(document)
    bounded = [at for at, one in enumerate(findings) if one["verdict"] == "bounded" and one["reason"] != "start-up"]
    bounded = [at for at in bounded if at not in whole]
    for at in sorted(bounded, key=lambda at: not _is_telling(findings[at])):
        one, site = findings[at], findings[at]["site"]
        if _is_telling(one) or one["reason"] in ("untouched", "copy-on-write", "files"):
            chosen[at] = at
        elif site and site["owner"] not in ("hidden", "system"):
            chosen.setdefault((site["file"], site["line"] or site["function"], one["kind"] == "device"), at)
    return sorted(list(chosen.values())[:_MOST_NOT_LEAKS])


def scraps(document: Json) -> list[Json]:
    """The `undecided` findings that show no growth, only too little to judge by, and are tiny beside the leaks."""
    findings = document["findings"]
    leaked = sum(
        one["bytes"]
        for one in findings
        if one["verdict"] == "leak" or (one["rise_bytes"] and one["facts"].get("is_major"))
    )
    unjudged = [
        one for one in findings if one["verdict"] == "undecided" and one["reason"] in ("young", "thin") and one["site"]
    ]
    unjudged = [one for one in unjudged if not one["facts"].get("is_major")]
    return unjudged if sum(one["bytes"] for one in unjudged) < _SCRAPS_SHARE * leaked else []


def _scraps_line(found: list[Json]) -> str:
    named = [f"{format_size(one['bytes'])} at {place(one['site'])}" for one in found[:_MOST_SCRAPS]]
    more = [f"and {len(found) - _MOST_SCRAPS} more in --json"] if found[_MOST_SCRAPS:] else []
    return f"Too little was seen to judge these small lines: {', '.join(named + more)}." if found else ""


def _judged_requests(run: Json) -> int:
    """The number of requests served by processes whose memory was judged, which leaves out folded workers. Several
    folded programs may have counted the same requests, so only the largest count is subtracted."""
    folded = max((program["requests"] for program in run["folded"]), default=0)
    return int(max(sum(run["requests"].values()) - folded, 0))


def _what_is_kept(runs: list[Json]) -> list[str]:
    found, folded = [], [program for run in runs for program in run["folded"]]
    if folded:
        most = sorted(folded, key=lambda program: -program["processes"])
        names = list(dict.fromkeys(file_name(program["executable"]) for program in most))
        who = count(sum(program["processes"] for program in folded), "earlier process")
        failed = sum(program["failed"] for program in folded)
        badly = f" {failed:,} of them failed or were killed." if failed else ""
        found.append(f"Only counts are kept of {who} ({', '.join(names[:3])}{', …' if names[3:] else ''}).{badly}")
    if any(run["thinned"] for run in runs):
        found.append(
            "Only a sample of older allocations was kept. Totals allow for that, but fewer requests are named."
        )
    return found


def assurance(document: Json) -> str:
    """The all-clear, which says how large a leak would have been seen. Empty if there is a leak or a blind spot."""
    runs = document["runs"]
    if "filtered" in document or blindness(document) or any(one["verdict"] == "leak" for one in document["findings"]):
        return ""
    sizes = [(run["smallest_leak_bytes"], _judged_requests(run), run["seconds"] - (run["since"] or 0)) for run in runs]
    if all(served for _, served, _ in sizes):
        least = f"{format_size(max(size / served for size, served, _ in sizes))} per request"
    else:
        least = f"{format_size(max(size / max(seconds, 1e-3) for size, _, seconds in sizes))} per second"
    least += f" ({format_size(max(size for size, _, _ in sizes))} in all)"
    if on_gpu := max(run["smallest_tensor_leak_bytes"] or 0 for run in runs):
        least = least.removesuffix(")") + f", or {format_size(on_gpu)} of tensors on a GPU)"
    undecided = {one["reason"] for one in document["findings"] if one["verdict"] == "undecided"} - {"stuck"}
    elsewhere = f"Elsewhere, {least} or more would have shown."
    if any(one["facts"].get("passes_limit") for one in document["findings"]):
        return f"Memory will run out before it stops growing. {elsewhere}"
    if undecided == {"copy-on-write"}:
        return f"Memory is still rising, as the workers copy pages. {elsewhere}"
    if undecided:
        return f"No leak was proved, but what is undecided may be one. {elsewhere}"
    life = max((finding["facts"].get("longest_life", 0) for finding in document["findings"]), default=0)
    recent = f" A leak that began in the last {format_duration(life)} could be hidden among blocks that live that long."
    but = recent if life else ""
    return f"No leak was found. One of {least} or more would have shown.{but}"


def place(frame: Json) -> str:
    name = file_name(frame["file"])
    function = frame["function"] if len(frame["function"]) <= 70 else f"{frame['function'][:69]}…"
    if frame["line"]:
        return f"{name}:{frame['line']} in {function}"
    return function if "+0x" in function else f"{function} in {name}"


def place_in_package(frame: Json) -> str:
    """Like `place`, with the name of a library's package before its file: many have a base.py or a json.py."""
    package = file_name(frame["module"] or "")
    if (
        frame["language"] != "python"
        or not package
        or package.endswith(".py")
        or place(frame).startswith(f"{package}/")
    ):
        return place(frame)
    is_deeper = not frame["file"].endswith(f"{package}/{file_name(frame['file'])}")
    return f"{package}/{'…/' * is_deeper}{place(frame)}"


def _is_pythons_own(frame: Json) -> bool:
    return frame["owner"] == "standard" or "/lib-dynload/" in (frame["module"] or "")


def _entries(frames: list[Json], site: Json) -> list[Json]:
    """The first frame in each library other than the site's. A Python package's native extensions count as part of that
    package."""
    first = {site["module"]: site}
    packages = tuple(
        f"{frame['module']}/" for frame in (site, *frames) if frame["language"] == "python" and frame["module"]
    )
    for frame in frames:
        if not os.path.normpath(frame["module"] or "/").startswith(packages):
            first.setdefault(frame["module"], frame)
    return list(first.values())[1:]


def _way_in(frames: list[Json]) -> list[Json]:
    """The two Python frames where the stack enters the last frame's library: the caller, and the function called."""
    python = [frame for frame in frames if frame["language"] == "python"]
    outside = [at for at, frame in enumerate(python) if frame["module"] != python[-1]["module"]]
    return python[outside[-1] :][:2] if outside else []


def holder_lines(finding: Json) -> list[tuple[str, str, str]]:
    """A finding's lines from "held by" to "made at". Each is a title, a value and a remark."""
    held_by = finding["held_by"]
    if not held_by or (held_by["status"] == "unknown" and finding["verdict"] not in ("leak", "limit")):
        return []
    lines = [("held by", held_by["holder"], held_by["remark"])]
    if held_by["through"] and "→" in held_by["through"]:
        lines.append(("cycle" if held_by["cycle"] else "through", held_by["through"], ""))
    if stored := held_by["stored_at"]:
        lines.append(("closed at" if held_by["cycle"] else "stored at", place(stored), stored["source"] or ""))
    lines += [("and at", place(other), other["source"] or "") for other in held_by["also_stored_at"]]
    made = held_by["made_at"] or finding["site"]
    return [*lines, ("made at", place(made), "")] if made else lines


def footprint_rows(document: Json) -> list[tuple[str, str, str]]:
    """The size, name and remark of each of the largest holders."""
    found = []
    for part in document["footprint"][:_MOST_HOLDERS]:
        name = part["path"] or f"made at {place(part['site'])}"
        remarks = [article(part["type"])] if part["type"] else ["holder not known"] * (not part["path"])
        remarks += [f"in {_KINDS.get(part['kind'], 'pinned memory')}"] * (part["kind"] in ("shm", "pinned", "device"))
        if part["copies"] > 1:
            remarks.append(f"each of {part['copies']} processes has its own copy")
        found.append((format_size(part["bytes"]), name, ", ".join(remarks)))
    return found


def telling_frames(stack: list[Json], site: Json | None = None) -> list[Json]:
    """The few frames of a stack that are worth showing, innermost first: where it allocated, where each library was
    entered, where the first was left, the site, and the site's nearest callers."""
    site = site or max(reversed(stack), key=lambda frame: _OWNERS.index(frame["owner"]), default=None)
    if site is None or site not in stack:
        return [site] if site else []
    at = len(stack) - 1 - stack[::-1].index(site)
    inner = [frame for frame in stack[at + 1 :] if frame["owner"] != "system"]
    named = [frame for frame in inner if "+0x" not in frame["function"]]
    entries = _entries([frame for frame in named[:-2] if not _is_pythons_own(frame)], site)
    python = [frame for frame in named if frame["language"] == "python" and frame["module"]]
    way_out = [frame for frame in python if frame["module"] == python[0]["module"]][-1:]
    chosen = {id(frame) for frame in (*entries[-_MOST_ENTRIES:], *way_out, *named[-2:])}
    inner = [frame for frame in named if id(frame) in chosen] or inner[-1:]
    callers = [frame for frame in stack[:at] if frame["owner"] == site["owner"] and "+0x" not in frame["function"]]
    shown = [*(_way_in(stack[: at + 1]) if site["owner"] == "library" else ()), *callers[-2:], site]
    outer = [frame for place, frame in enumerate(shown) if frame not in shown[place + 1 :]]
    return [*outer, *inner][::-1]


def named_requests(finding: Json, most: int = 3) -> str:
    ids, held = finding["requests"][:most], finding["request_bytes"]
    if not ids:
        return ""
    names = [f"{id} ({format_size(held[at])})" if held else id for at, id in enumerate(ids)]
    title = {"leak": "worst requests", "orphan": "made for"}.get(
        finding["verdict"], "worst requests" if held else "failed" if finding["kind"] == "device" else "in flight"
    )
    more = len(finding["requests"]) - len(ids)
    return f"{title}: {', '.join(names)}" + (", …" if more else "")


def ledger_rows(accounting: Json) -> list[tuple[str, str, str]]:
    """The name, size and growth of each part of the ledger that is not empty. "unexplained" is listed even at 0."""
    parts = {**accounting["parts"], "unexplained": accounting["unexplained_bytes"]}
    growth = accounting["growth"]
    return [
        (
            PART_NAMES[name],
            format_size(size),
            f"{'+' * (growth[name] > 0)}{format_size(growth[name])}" if abs(growth[name]) >= 1 << 16 else "",
        )
        for name, size in parts.items()
        if size or name == "unexplained"
    ]


def ledger_title(accounting: Json) -> str:
    limit = f" of a {format_size(accounting['limit_bytes'])} limit" if accounting["limit_bytes"] else ""
    if accounting["high_bytes"]:
        limit += f", with memory.high at {format_size(accounting['high_bytes'])}"
    if accounting["source"] == "cgroup":
        return f"The cgroup is charged {format_size(accounting['charged_bytes'])}{limit}"
    size = format_size(accounting["charged_bytes"])
    return f"These processes hold {size}{limit} (their own total: the cgroup is shared or unreadable)"


def gpu_ledgers(document: Json) -> list[tuple[str, list[tuple[str, str]]]]:
    """The title and rows of each GPU's ledger. If there are many GPUs, only the fullest are listed."""
    devices = document["accounting"]["devices"]
    fullest = sorted(devices, key=lambda device: -sum(size or 0 for size in device["parts"].values()))[:_MOST_GPUS]
    ledgers = [(device["capture"], *gpu.ledger(device)) for device in devices if device in fullest]
    return [(f"{capture}: {title}" if len(document["runs"]) > 1 else title, rows) for capture, title, rows in ledgers]


def notes(document: Json) -> list[str]:
    explained = {finding["pid"] for finding in document["findings"] if finding["verdict"] in _DEATHS}
    found = [run["ending"] for run in document["runs"] if run["ending"]]
    explained |= {run["pid"] for run in document["runs"] if run["ending"]}
    for process in document["processes"]:
        if process["signal"] in _CRASHES and process["pid"] not in explained:
            found.append(f"Process {process['pid']} ended by {signal_name(process['signal'])}.")
    found = found[:3] + _what_is_kept(document["runs"])
    if (age := document["accounting"]["age_seconds"]) >= 1:
        found.insert(0, f"The breakdown of memory was last measured {format_duration(age)} before the end.")
    for refusal in document["failed_allocations"]:
        where = " < ".join(map(place, telling_frames(refusal["stack"])[:2])) or "an unknown place"
        error = f" with CUDA error {refusal['cuda_error']}" if refusal["cuda_error"] else ""
        times = f" {refusal['times']:,} times" if refusal["times"] > 1 else ""
        found.append(
            f"An allocation of {format_size(refusal['bytes'])} ({refusal['kind']}) failed{times}{error} at {where}."
        )
    return found


def flame_title(samples: Array) -> str:
    """The title for a flame graph of the samples that `profile.most_telling` chose."""
    worst = GROUPS[samples["group"].min(initial=len(GROUPS) - 1)]
    return {"leak": "Leaked", "start-up": "Loaded at start-up (no leak)"}.get(worst, "Kept since start-up (no leak)")
