"""The words for the rise while serving, and for its causes that no allocation shows."""

from ...analyze.evidence import Copied, FullSize, LeftBehind, MappedFiles, OpenConnections, Remainder
from ...analyze.finding import Finding
from ...sizes import format_size
from ...text import file_name
from .phrases import Words, count, plain_rate, short_place

_FREEZE = {
    "would-help": "Full garbage collections write to it too, so first call gc.freeze() just before the fork.",
    "already": "gc.freeze() is called already, and does not stop this.",
    "no-collection": "gc.freeze() would not help, as garbage collections did not cause it.",
}
_PARTS = {
    "stacks": "thread stacks",
    "static": "libraries' static data",
    "jvm": "the JVM",
    "kernel": "page tables and other kernel memory",
    "leakblame": "leakblame's own tables",
}
_ONLY_WHEN = {"error": ", only when the request fails", "aborted": ", only when the request is aborted"}


def passed_limit(full: FullSize) -> str:
    size = format_size(full.limit or 0)
    return f"the machine's {size} of memory" if full.is_the_machines else f"the {size} memory limit"


def copied(finding: Finding, copies: Copied) -> Words:
    who = "a forked worker has" if copies.workers == 1 else f"{copies.workers} forked workers have"
    path = finding.held_by.path.removesuffix("[…]") if finding.held_by and finding.held_by.path else ""
    what = path or (f"what {short_place(finding.site)} made" if finding.site else "their parent's memory")
    if is_an_import := path.startswith("import "):
        what = f"what `{path}` loaded"
    full, details = copies.full_size, []
    if copies.structure_bytes:
        why = "Reading a Python object writes its reference count, so each" if finding.kind == "python" else "Each"
        details.append(
            f"It has {format_size(copies.structure_bytes)} in the parent. {why} worker copies what it touches."
        )
    if finding.verdict == "bounded":
        details.append("It has levelled off.")
    else:
        past = f", which would pass {passed_limit(full)}" if full.limit else ""
        details.append(f"It is still rising, and will end at about {format_size(full.bytes)} at most{past}.")
    details.append("RSS does not show this, as it already counts each shared page in every worker.")
    advice = "Keep the workers from writing to it, or run fewer of them."
    if finding.kind == "python" or (copies.is_python and not copies.structure_bytes):
        arrays = "Keep it in NumPy arrays, an Arrow table or a mapped file, whose items have no reference counts."
        advice = (
            f"{_FREEZE[copies.freeze]} {arrays}"
            if copies.freeze == "would-help"
            else f"{arrays} {_FREEZE[copies.freeze]}"
        )
    if is_an_import:
        advice = (
            _FREEZE["would-help"]
            if copies.freeze == "would-help"
            else "Allow for it in the limit, or run fewer workers."
        )
    return Words(f"{who} copied {format_size(finding.bytes)} of {what}", details, advice if finding.is_major else "")


def _per_request(finding: Finding) -> str:
    labels = sorted(finding.labels, key=lambda name: -finding.labels[name])
    where = f" in {finding.label or ', '.join(labels[:4])}" if labels else ""
    return f"{plain_rate(finding.rate)}{where}{_ONLY_WHEN.get(finding.outcome or '', '')}"


def left_behind(finding: Finding, left: LeftBehind) -> Words:
    size, at = format_size(finding.bytes), f" that {short_place(finding.site)} " if finding.site else " that it "
    if finding.reason == "processes" and finding.verdict == "undecided":
        return Words(
            f"{size} in {count(left.count, 'child process')} ({left.name}), whose number keeps rising",
            ["A server with a process for each connected client would look the same."],
            "Record until the clients have left.",
        )
    if finding.reason == "processes":
        return Words(
            f"{_per_request(finding)}: child processes are left running",
            [f"{count(left.count, 'process')} ({left.name}) hold {size} so far. Their number has no limit."],
            f"End each process{at}starts and wait for it, as with terminate() and join(). Or use a pool.",
        )
    files = f"{size} in {count(left.count, 'file')} on {left.name}, a tmpfs, which is memory"
    advice = f"Delete each file{at}creates once it has been used, or put them on a disk."
    if finding.verdict == "bounded":
        return Words(files, ["They have stopped growing."], advice if finding.is_major else "")
    end = f"until its {format_size(left.room)} are full" if left.room else "with no end"
    return Words(f"{_per_request(finding)}: files are left on a tmpfs", [f"{files}. They keep growing, {end}."], advice)


def connections(finding: Finding, open: OpenConnections) -> Words:
    each = format_size(finding.bytes / max(open.most, 1))
    how = "follows" if finding.verdict == "bounded" else "rose along with"
    summary = f"{format_size(finding.bytes)} {how} open connections: {each} for each of {open.most:,}"
    details = ["It ends where their number does. Pages that were allocated and never written are not resident."]
    if open.kept_bytes > finding.bytes / 4:
        details.append(f"They have closed, but {format_size(open.kept_bytes)} is garbage that awaits a collection.")
    elif open.have_closed:
        details.append("It was freed as they closed.")
    advice = f"Limit the connections for each worker, or make what {short_place(finding.site)} allocates smaller."
    if finding.verdict != "bounded":
        details = ["None was seen to close, so a leak that grew at the same time would look the same."]
        advice = f"Record until the clients have left. If it is theirs: {advice}"
    return Words(summary, details, advice)


def mapped_files(finding: Finding, files: MappedFiles) -> Words:
    names = ", ".join(map(file_name, files.paths[:3]))
    return Words(
        f"RSS rose by {format_size(finding.bytes)} of mapped files ({names}). That is harmless",
        ["These are pages that were read. It ends at the files' size, and the kernel takes them back before it kills."],
        "Alert on anonymous memory and not on RSS. To lower RSS all the same, map the file anew now and then.",
    )


def remainder(finding: Finding, rest: Remainder) -> Words:
    size, parts = format_size(finding.bytes), dict(rest.parts)
    if finding.reason == "free":
        summary = f"{size} more is free inside the allocators, which keep it for reuse"
        words = Words(summary, advice="If that is too much, call malloc_trim(0), or set MALLOC_ARENA_MAX=1 for glibc.")
    elif finding.reason == "first-touch":
        summary = f"{size} was first used of what {short_place(finding.site)} had reserved before"
        words = Words(summary, ["It ends at the size of that reservation."], "If that is too much, reserve less.")
    elif finding.reason == "overhead":
        names = [f"{_PARTS[name]} ({format_size(amount)})" for name, amount in rest.parts]
        words = Words(
            f"{size} of overhead: {', '.join(names)}", advice="Run fewer threads or processes." * ("stacks" in parts)
        )
    else:
        where = f", most of all at {short_place(finding.site)}" if finding.site else ""
        brief = parts.get("brief", 0) > finding.bytes / 2
        what = "in blocks that are soon freed or replaced" if brief else "on lines that show no growth of their own"
        if finding.verdict == "undecided":
            advice = (
                "Look for one buffer or string that is copied into a longer one. Record for longer, with --sample 4K."
            )
            return Words(f"{size} {what}{where}. Together they keep rising", advice=advice)
        words = Words(
            f"{size} {what}{where}", advice="This is work in progress and small caches. Limit how much runs at once."
        )
    return words if finding.is_major else Words(words.summary)
