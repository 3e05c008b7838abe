"""What holds a finding's memory."""

from ...analyze.evidence import HeldBy
from ...text import file_name
from .phrases import count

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
    "idle": "the process was idle when a heap walk was due. Send it a request, and run `leakblame holders`.",
    "refused": "the heap walk could not start. Check free disk space, --max-size, and the memory and process limits.",
    "failed": "the heap walk crashed or ran out of time. The server was not affected.",
    "unknown-python": "this Python's objects cannot be read.",
    "incomplete": "no variable was found that refers to it, but not all memory could be searched.",
    "unnamed": "only unnamed memory refers to it, such as a native thread's variables or the interpreter's tables.",
    "free-list": "a heap walk saw only dead tuples here, but more came later. Run `leakblame holders` while it grows.",
    "shut-down": "shutdown had released it before the last heap walk. Run `leakblame holders` while the server runs.",
    "other-runtime": "JavaScript or Java objects keep it. Take a heap snapshot with that runtime's own tool.",
    "scattered": "it is spread over several holders, and none keeps most of it.",
}


def article(noun: str) -> str:
    return f"{'an' if noun[:1].lower() in 'aeiou' or noun in ('lru_cache', 'ndarray') else 'a'} {noun}"


def _container(held_by: HeldBy) -> str:
    if held_by.container == "Task":
        return "asyncio tasks that are waiting"
    what = article(held_by.container) if held_by.container else ""
    if held_by.items is not None:
        limit = "" if held_by.max_items is None else f" (at most {held_by.max_items:,})"
        what += f" of {count(held_by.items, 'item')}{limit}"
    where = f"a global in {file_name(held_by.library)}" if held_by.library else ""
    return ", under ".join(filter(None, (what, where)))


def _lost(held_by: HeldBy) -> str:
    if not held_by.lost_type:
        return "no pointer to it is left: a missed free"
    kept = ", and they keep the rest" if held_by.is_behind_lost else ""
    return f"{held_by.lost_type} objects have a reference that nothing owns (a missed Py_DECREF){kept}"


def held(held_by: HeldBy, defined_at: str | None) -> tuple[str, str]:
    """The holder's name for the "held by" line, and a remark to show beside it."""
    if held_by.status == "unknown":
        return "unknown", WHY_UNKNOWN.get(held_by.reason or "", WHY_UNKNOWN["failed"]).rstrip(".")
    if held_by.status == "lost":
        return "nothing", _lost(held_by)
    if held_by.status == "garbage":
        return (
            "cyclic garbage",
            "the collector is off" if held_by.is_collector_off else "only the collector can free it",
        )
    remarks = _container(held_by), f"defined at {defined_at}" if defined_at else ""
    return held_by.path or "", ", ".join(filter(None, remarks))


def fix(held_by: HeldBy | None, site: str) -> str | None:
    """The advice that follows from the holder alone, or None if the holder is unknown."""
    if not held_by or held_by.status == "unknown":
        return None
    if held_by.status == "garbage":
        return (
            "Break the reference cycle, or let it be collected: call gc.enable(), and avoid gc.freeze() when serving."
        )
    if held_by.status == "lost" and held_by.lost_type:
        return (
            f"Native code that is reached from {site} misses a Py_DECREF. Add it, or try that library's newest release."
        )
    if held_by.status == "lost":
        return f"Free what is allocated at {site}, on every path. If that is in a library, try its newest release."
    name = (held_by.path or "").removesuffix("[…]")
    if held_by.container == "Task":
        return "Give these tasks a timeout, or cancel them when their request ends."
    if held_by.container == "lru_cache" and held_by.max_items is None:
        return f"Give {name} a maxsize, or keys that repeat."
    if held_by.has_shared_items:
        return f"{name} has a limit, but something else refers to its items too: native code, or a missed Py_DECREF."
    if held_by.max_items is not None:
        return f"{name} limits the number of its items, but the items themselves keep growing. Limit their size."
    if held_by.items is not None:
        return f"Remove items from {name} once they are no longer needed, or give it a limit."
    return f"Empty or replace {name}, or give it a limit."
