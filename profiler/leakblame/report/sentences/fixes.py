"""The advice that follows from a holder. It only ever asks for a change that the user can make."""

import re

from ...analyze.evidence import HeldBy
from ...analyze.finding import Finding
from ...analyze.tables.blame import Owner, owner
from ...sizes import format_size
from . import holders
from .phrases import short_place

_MADE_ANEW = {
    "connected": re.compile(r"(?i)(client|session|connection|channel|engine|executor|pool)$|^_?connect$"),
    "loaded": re.compile(r"(?i)(model|pipeline|tokenizer)$|^(load|load_\w*model|from_pretrained|dlopen)$"),
    "compiled": re.compile(r"(?i)^_?(jit|n?compile\w*|backend_compile\w*)$"),
}
"""Patterns for the item's type, or the function that the user's line calls. What these make is meant for reuse."""
_REGISTERS = re.compile(r"(add_?\w*(handler|listener|callback|hook|filter)|register\w*|subscribe)$", re.IGNORECASE)
"""A library's functions that keep what they are given until they are told otherwise."""
_REACHABLE = (
    "call gc.enable(), keep gc.set_threshold() low enough for full collections, and avoid gc.freeze() when serving"
)
_LIMITS = {
    "list": "or make it a collections.deque(maxlen=…)",
    "deque": "or give it a maxlen",
    "Queue": "or give it a maxsize",
    "dict": "or make it a cache with a limit",
}


def _users_call(finding: Finding) -> tuple[str, str]:
    """The place of the user's innermost line on the stack, and the function that it calls. Either may be empty."""
    stack = finding.stack
    start = stack.index(finding.site) if finding.site in stack else len(stack)
    if start == len(stack) or owner(stack[start]) != Owner.USER:
        return "", ""
    return short_place(stack[start]), next((frame.function for frame in stack[start + 1 :]), "")


def _made_anew(finding: Finding, held_by: HeldBy) -> str:
    place, function = _users_call(finding)
    item = held_by.item.type if held_by.item and held_by.item.file else ""
    for how, pattern in _MADE_ANEW.items():
        if item and pattern.search(item):
            return (
                f"Share one {item}, or close each."
                if how == "connected"
                else f"Make one {item} at start-up, and reuse it."
            )
        if place and pattern.search(function):
            return f"Something is {how} anew at each call of {place}. Do that once, at start-up, and reuse it."
    return ""


def _in_a_library(finding: Finding, held_by: HeldBy) -> str:
    place = short_place(held_by.fed_at) if held_by.fed_at else ""
    fed = f", as your call at {place} feeds it" if place else f", for {finding.label}" if finding.label else ""
    whose = f"It is {held_by.package} that keeps them{fed}."
    if anew := _made_anew(finding, held_by):
        return f"{whose} {anew}"
    if held_by.container == "Thread":
        return f"{whose} Make the object that starts the thread once, or close each."
    if held_by.stored_at and _REGISTERS.match(held_by.stored_at.function):
        return f"{whose} Have {held_by.stored_at.function} called once, at start-up, or undo each call."
    if held_by.container == "lru_cache" and held_by.max_items is None:
        return f"{whose} That cache has no maxsize. Look for an option that gives it one, or try the newest release."
    if held_by.handle:
        return (
            f"{whose} See its docs for a way to limit or clear {held_by.handle}, or make that anew now and then. "
            "Its newest release may let go by itself."
        )
    first = "If its docs have no call that closes or releases them, try" if place else "Try"
    return f"{whose} {first} its newest release, or send this finding to its maintainers. Until then, restart workers."


def _in_own_code(finding: Finding, held_by: HeldBy) -> str:
    name = held_by.handle or (held_by.path or "").removesuffix("[…]")
    stored = short_place(held_by.stored_at) if held_by.stored_at else ""
    if anew := _made_anew(finding, held_by):
        return anew
    if held_by.container == "Thread":
        return f"Let the threads{f' that {stored} starts' * bool(stored)} end, or use a pool."
    if held_by.container == "atexit":
        return "Call atexit.unregister once each is done with, or use weakref.finalize."
    if held_by.keeps_its_keys:
        return f"Keep the values of {name} from referring to their keys, or have them do so through weakref.ref."
    if held_by.container == "lru_cache" and held_by.max_items is None:
        return f"Give {name} a maxsize, or keys that repeat."
    if held_by.has_shared_items:
        return f"{name} has a limit, but something else refers to its items too: native code, or a missed Py_DECREF."
    if held_by.max_items is not None:
        return f"{name} limits the number of its items, but the items themselves keep growing. Limit their size."
    if held_by.items is None:
        return f"Empty or replace {name}, or give it a limit."
    is_whole = f"{name}[…]" == held_by.path and not held_by.also
    limit = _LIMITS.get(held_by.container or "", "") if is_whole else ""
    what = f"what {stored} adds to {name}" if stored else f"items from {name}"
    return f"Remove {what} once it is no longer needed, {limit or 'or give it a limit'}."


def _lost(finding: Finding, held_by: HeldBy) -> str:
    site = short_place(finding.site)
    if held_by.package:
        what = "had these objects last, and misses a Py_DECREF" if held_by.lost_type else "does not free it"
        return f"{held_by.package} {what}. Try its newest release, or send this finding to its maintainers."
    if held_by.called:
        return (
            f"An extension that {site} calls misses a Py_DECREF. Those seen there: {'; '.join(held_by.called)}. "
            "Try their newest releases, or send this finding to their maintainers."
        )
    if held_by.lost_type:
        return f"An extension that is given the objects from {site} misses a Py_DECREF. See what they are passed to."
    return f"Free what is allocated at {site}, on every path."


def garbage(held_by: HeldBy, is_collected: bool) -> str:
    closed = f" that {short_place(held_by.stored_at)} makes" if held_by.stored_at else ""
    collect = "call gc.collect() more often" if is_collected else _REACHABLE
    if held_by.package:
        return (
            f"The cycle is made by {held_by.package}. Try its newest release, or send this finding to its maintainers. "
            f"Until then, have it collected: {collect}."
        )
    if any(step.type == "traceback" for step in held_by.cycle):
        return f"Delete the variable that keeps the exception in its own frame, or {collect}."
    return f"Break the cycle{closed}, as with a weakref. Or have it collected: {collect}."


def fix(finding: Finding) -> str | None:
    """The advice for a leak, or None if its holder is unknown."""
    held_by = finding.held_by
    if not held_by or held_by.status == "unknown":
        return None
    if held_by.status == "garbage":
        return garbage(held_by, is_collected=False)
    if held_by.status == "lost":
        return _lost(finding, held_by)
    if held_by.container == "Task":
        return "Give these tasks a timeout, or cancel them when their request ends."
    if held_by.has_timers:
        lines = " or ".join(short_place(line) for line in (held_by.stored_at, *held_by.also_stored_at) if line)
        starts = f" that {lines} starts" if lines else ""
        whose = f" That is {held_by.package}'s code, so try its newest release." if held_by.package else ""
        return f"Each timer{starts} keeps its callback and context until it fires. Cancel it when its work ends.{whose}"
    if held_by.package:
        return _in_a_library(finding, held_by)
    advice = _in_own_code(finding, held_by)
    if held_by.also and not _made_anew(finding, held_by):
        advice += f" That alone is not enough: {' and '.join(holders.others(held_by))} must let go too."
    return advice


def what_is_freed(held_by: HeldBy | None) -> str:
    return f"Letting go would free {format_size(held_by.freed_bytes)}." if held_by and held_by.freed_bytes else ""
