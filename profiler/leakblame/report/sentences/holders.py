"""What holds a finding's memory."""

from collections.abc import Sequence
from itertools import groupby

from ...analyze.evidence import CycleStep, Growth, HeldBy
from ...analyze.finding import Finding
from ...text import file_name
from .phrases import count, short_place

_ABOUT_ONE = 0.7, 1.2
"""The items for each request at which each is said to leave one. The count is from the last heap walk, so it lags."""

WHY_UNKNOWN = {
    "off": "it was recorded with --no-holders, or by an older leakblame that did not find holders.",
    "no-look": "the run ended before the first heap walk. Record for longer, or run `leakblame holders` while it runs.",
    "too-late": "none of the heap walks saw this memory. Run `leakblame holders` while it grows.",
    "pool": "only this pool's total use is known, not the allocations inside it.",
    "unmapped": "no heap walk found these segments mapped. Look for a missing unlink or close.",
    "near-limit": "a heap walk could have brought the server near its memory limit. Record again with a higher limit.",
    "long-pause": "a heap walk would have paused the process for over 250 ms.",
    "few-tasks": "the server is near its limit on threads and processes, and a heap walk needs two. Raise that limit.",
    "old-kernel": "a heap walk needs close_range, which came in Linux 5.9, and which a seccomp filter may forbid.",
    "seccomp": "the process has its own seccomp filter, which might kill it if it started a heap walk.",
    "pinned": "the process has memory pinned for a device, which makes a heap walk unsafe before Linux 5.12.",
    "idle": "the process was idle when a heap walk was due. Run `leakblame holders` while it is working.",
    "refused": "the heap walk could not start. Check free disk space, --max-size, and the memory and process limits.",
    "failed": "the heap walk crashed or ran out of time. The server was not affected.",
    "unknown-python": "this Python's objects cannot be read.",
    "incomplete": "no variable was found that refers to it, but not all memory could be searched.",
    "unnamed": "only unnamed memory refers to it, such as a native thread's variables or the interpreter's tables.",
    "weak": "only a weak container was found, which grows while something else keeps its keys. Start from `made at`.",
    "free-list": "a heap walk saw only dead tuples here, but more came later. Run `leakblame holders` while it grows.",
    "shut-down": "shutdown had released it before the last heap walk. Run `leakblame holders` while the server runs.",
    "other-runtime": "JavaScript or Java objects keep it. Take a heap snapshot with that runtime's own tool.",
    "scattered": "it is spread over several holders, and none keeps most of it.",
}


def article(noun: str) -> str:
    return f"{'an' if noun[:1].lower() in 'aeiou' or noun in ('lru_cache', 'ndarray') else 'a'} {noun}"


def _name(held_by: HeldBy) -> str:
    if held_by.container == "Thread":
        return f"{held_by.items or 0:,} {(held_by.path or '').strip('<>')}"
    return held_by.path or ""


def _container(held_by: HeldBy) -> str:
    if held_by.container == "Thread":
        return ""
    if held_by.container == "Task":
        return "asyncio tasks that are waiting"
    if held_by.container == "atexit":
        return count(held_by.items or 0, "exit handler")
    what = article(held_by.container) if held_by.container else ""
    if held_by.items is not None:
        limit = "" if held_by.max_items is None else f" (at most {held_by.max_items:,})"
        limit = f" (its stated limit is {held_by.stated_limit:,})" if held_by.stated_limit else limit
        what += f" of {count(held_by.items, 'item')}{limit}"
    if held_by.item and held_by.items is not None:
        what += f" of type {held_by.item.type}"
    if held_by.keeps_its_keys:
        what += ", whose values refer to their own keys"
    where = f"a global in {file_name(held_by.library)}" if held_by.library else ""
    return ", under ".join(filter(None, (what, where)))


def _lost(held_by: HeldBy) -> str:
    if not held_by.lost_type:
        return "no pointer to it is left: a missed free"
    kept = ", and they keep the rest" if held_by.is_behind_lost else ""
    return f"{held_by.lost_type} objects have a reference that nothing owns (a missed Py_DECREF){kept}"


def cycle(steps: Sequence[CycleStep]) -> str:
    """The cycle as a path that ends where it began. A stretch that repeats is written once."""

    def words(step: CycleStep) -> str:
        what = f"<{step.type} of {step.function}>" if step.function else step.type
        return f"{what}.{step.name}" if step.name else what

    return " → ".join([*(text for text, _ in groupby(map(words, steps))), words(steps[0]._replace(name=""))])


def held(held_by: HeldBy) -> tuple[str, str]:
    """The holder's name for the "held by" line, and a remark to show beside it."""
    if held_by.status == "unknown":
        return "unknown", WHY_UNKNOWN.get(held_by.reason or "", WHY_UNKNOWN["failed"]).rstrip(".")
    if held_by.status == "lost":
        return "nothing", _lost(held_by)
    if held_by.status == "garbage":
        why = (
            "the collector is off, or set never to reach it"
            if held_by.is_collector_off
            else "only the collector can free it"
        )
        return "cyclic garbage", why
    remarks = _container(held_by), f"defined at {short_place(held_by.defined_at)}" if held_by.defined_at else ""
    return _name(held_by), ", ".join(filter(None, remarks))


def others(held_by: HeldBy) -> list[str]:
    return [_name(one) for one in held_by.also]


def what_piles_up(finding: Finding, growth: Growth) -> str:
    """The end of a leak's first line, if its items are of a class that the user would know, or else nothing."""
    held_by, kept = finding.held_by, dict(growth.also_kept)
    if finding.is_of_a_pile:
        return "" if finding.outcome else ", mostly held by requests that do not end"
    if not held_by or not held_by.item or not held_by.item.file:
        return ""
    parts = ["thread"] * ("threads" in kept or held_by.has_threads)
    parts += ["socket or file"] * ("descriptors" in kept) + ["shared memory"] * ("shm" in kept)
    with_its = f", with its {' and '.join(parts)}" if parts else ""
    each = (held_by.items or 0) * len(finding.pids) / max(finding.rate.requests_seen or 0, 1)
    if finding.rate.per_request and not finding.outcome and _ABOUT_ONE[0] < each < _ABOUT_ONE[1]:
        return f": each leaves {article(held_by.item.type)}{with_its}"
    return f": one {held_by.item.type} after another is left{with_its}"
