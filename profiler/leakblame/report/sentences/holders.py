"""What holds a finding's memory."""

from ...analyze.evidence import HeldBy
from ...text import file_name
from .phrases import count

WHY_UNKNOWN = {
    "off": "it was recorded with --no-holders, or by a release that had no heap walks.",
    "no-look": "the run ended before the first heap walk. Record for longer, or run `leakblame holders` while it runs.",
    "too-late": "no heap walk saw these blocks. Run `leakblame holders` while it grows.",
    "pool": "only the total use of this pool is known, and not its blocks.",
    "unmapped": "no heap walk found these segments mapped. A name or a descriptor keeps a segment too.",
    "near-limit": "a heap walk could have brought it near its memory limit. Record again with a higher limit.",
    "long-pause": "a heap walk would have paused it for over 250 ms.",
    "few-tasks": "it is near its limit on threads and processes, of which a heap walk takes two. Raise that limit.",
    "old-kernel": "a heap walk needs close_range, which came in Linux 5.9, and which a seccomp filter may forbid.",
    "seccomp": "it has put a seccomp filter on itself, which might kill it for a heap walk.",
    "pinned": "it has pages pinned for a device, which a heap walk is not safe for before Linux 5.12.",
    "idle": "it was idle when a heap walk was due. Send it a request, and run `leakblame holders`.",
    "refused": "the heap walk could not be started, for lack of disk, --max-size, memory or processes.",
    "failed": "the heap walk crashed or ran out of time. The server was not affected.",
    "unknown-python": "this Python's objects cannot be read.",
    "incomplete": "no root was found to lead to it, but not all memory could be searched.",
    "unnamed": "only memory with no name leads to it, such as a native thread's variables or the interpreter's tables.",
    "shut-down": "it had been let go by the last heap walk, at shutdown. Run `leakblame holders` while it serves.",
    "other-runtime": "JavaScript or Java objects keep it. Take a heap snapshot with that runtime's own tool.",
    "scattered": "no one holder keeps most of it.",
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
    """What holds it, and a remark on that."""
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
    """The advice that follows from the holder alone."""
    if not held_by or held_by.status == "unknown":
        return None
    if held_by.status == "garbage":
        return "Break the cycle, or let the collector at it: call gc.enable(), and no gc.freeze() while serving."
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
        return f"Its limit counts items, and these keep growing. Bound what is added to the items of {name}."
    if held_by.items is not None:
        return f"Remove items from {name} once they are no longer needed, or give it a limit."
    return f"Empty, replace or bound {name}."
