"""From a block's path to its holder."""

import re
from itertools import groupby

from ...capture.format.layout import Link, Shape, WalkFlag
from ...capture.heap_walks import HeapWalk, Hop
from ..evidence import HeldBy
from . import paths
from .containers import Tree, has_items, owning_cache

_LENGTH = re.compile(r"[1-9]\d{0,2}")
_NOT_THE_USERS = re.compile(r"/(site|dist)-packages/|/lib(64)?/python3[.\d]*/|^$")
_WEAK_CONTAINERS = ("WeakSet", "WeakKeyDictionary", "WeakValueDictionary")
_MOST_INSIDE = 12
"""The most hops that are written of the path from an item to a block."""
_DEEPEST = 48
"""The most hops on a path. The shim leaves out the hops beyond, native or not."""

_OTHER_RUNTIMES = re.compile(r"(^|/)(node(js)?|deno|bun|lib(node|v8|jvm)\.so[.\d]*)$")
"""Matches the files of runtimes with a collector of their own.
Any of their globals leads to their whole collected heap, and so to everything that it keeps."""


def unknown(reason: str) -> HeldBy:
    return HeldBy(status="unknown", reason=reason)


def is_by_conjecture(walk: HeapWalk, end: int) -> bool:
    """Whether any link on the path may be just a word that looks like a pointer, and not a real reference."""
    hops = [walk.hops[number] for number in walk.lineage(end)[1:]]
    return any(one.link == Link.INDIRECT or (one.link == Link.UNNAMED and one.shape != Shape.BLOCK) for one in hops)


def _lost(walk: HeapWalk, hops: list[Hop]) -> HeldBy:
    if not walk.is_complete:
        return unknown("incomplete")
    first = hops[min(1, len(hops) - 1)]
    is_the_cause = all(hop.shape == Shape.BLOCK for hop in hops[2:])
    return HeldBy(status="lost", lost_type=paths.type_name(first) or None, is_behind_lost=not is_the_cause)


def _waiting_task(hops: list[Hop], at: int) -> Hop | None:
    """If the holder is only a library's list of waiting tasks, the hop of the task's outermost function, preferring the
    user's own code. Otherwise None."""
    names = paths.names_on(hops[: at + 1])
    task = next((later for later in range(at, len(hops)) if hops[later].shape == Shape.TASK), None)
    if task is None or (names and not _NOT_THE_USERS.search(names[0].file)):
        return None
    functions = [hop for hop in hops[task:] if hop.shape in (Shape.COROUTINE, Shape.FRAME) and hop.scope]
    return next((hop for hop in functions if not _NOT_THE_USERS.search(hop.file)), next(iter(functions), None))


def _held(tree: Tree, lineage: list[int], hops: list[Hop], at: int) -> HeldBy:
    root = hops[0]
    if root.shape == Shape.GLOBAL and _OTHER_RUNTIMES.search(root.file):
        return unknown("other-runtime")
    if root.shape == Shape.GLOBAL and not at:
        return HeldBy(status="held", path=root.name, library=root.file)
    holder = hops[at]
    if task := _waiting_task(hops, at):
        return HeldBy(status="held", path=paths.running("task", task), container="Task")
    has_limit = holder.limit >= 0 and has_items(holder)
    return HeldBy(
        status="held",
        path=paths.path_to(hops[: at + 1]) + paths.ITEMS * has_items(holder),
        container=paths.type_name(holder) if at else None,
        items=holder.items if has_items(holder) else None,
        max_items=holder.limit if has_limit else None,
        has_growing_items=has_limit and tree.has_growing_items(lineage, at),
        has_shared_items=has_limit and tree.has_shared_items(lineage, at),
        is_weak=any(hop.type in _WEAK_CONTAINERS for hop in hops[: at + 1]),
        names=paths.names_on(hops[: at + 1]),
        library=root.file if root.shape == Shape.GLOBAL else None,
    )


def _class_name(mangled: str) -> str:
    """The first class in a mangled C++ name that is no wrapper of the standard library's.
    Each part of a name comes after its length."""
    at = 0
    while match := _LENGTH.search(mangled, at):
        at = match.end() + int(match[0])
        if not _LENGTH.match(mangled, at) and (name := mangled[match.end() : at])[:1].isalpha():
            return name
    return ""


def _native_path(block: Hop) -> str:
    classes = dict.fromkeys(filter(None, map(_class_name, reversed(block.scope.split()))))
    return "".join(f" → {name}" for name in classes or ["native blocks"])


def _inside(hops: list[Hop], at: int) -> str:
    """The path from one of the holder's items to the block, as text. Repeated hops are written once."""
    first = at + 1 if has_items(hops[at]) else at
    while first < len(hops) and first > at and owning_cache(hops, first) == at:
        first += 1
    if first >= len(hops) or hops[first].shape == Shape.BLOCK or len(hops) >= _DEEPEST:
        return ""
    pieces = [piece for piece, _ in groupby(filter(None, paths.pieces_after(hops, first)))]
    text = paths.type_name(hops[first]) + "".join(pieces[:_MOST_INSIDE])
    if pieces:
        last_object = [hop for hop in hops if hop.shape != Shape.BLOCK][-1]
        text += f" → {paths.type_name(last_object)}"
    if hops[-1].shape == Shape.BLOCK and hops[-1].link == Link.INDIRECT:
        text += _native_path(hops[-1])
    return text


def _describe(tree: Tree, hop: int, known: dict[int, HeldBy]) -> tuple[HeldBy, str, int]:
    """Returns the block's holder, the path from that holder to the block, and the holder's hop. `known` caches holders
    by their hop."""
    walk = tree.walk
    lineage = walk.lineage(hop)
    hops = [walk.hops[number] for number in lineage]
    if hops[0].shape == Shape.GARBAGE:
        return HeldBy(status="garbage", is_collector_off=not walk.flags & WalkFlag.COLLECTOR_IS_ON), "", 0
    if hops[0].shape == Shape.LOST:
        return _lost(walk, hops), "", 0
    if hops[0].shape == Shape.FREE_LIST:
        return unknown("free-list"), "", 0
    if hops[0].shape not in (Shape.MODULE, Shape.FRAME, Shape.GLOBAL):
        return unknown("unnamed"), "", 0
    at = tree.holder_on(lineage)
    if hops[at].limit >= 0 or any(later.shape == Shape.TASK for later in hops[at:]):
        held_by = _held(tree, lineage, hops, at)  # it depends on the hops below too
    elif lineage[at] in known:
        held_by = known[lineage[at]]
    else:
        held_by = known[lineage[at]] = _held(tree, lineage, hops, at)
    return held_by, _inside(hops, at) if at else "", lineage[at]


def describe(tree: Tree, ends: list[int]) -> list[tuple[HeldBy, str]]:
    """For each block, its holder and the path from that holder to the block. If a container holds waiting tasks, its
    other blocks, such as the timers that they wait on, are put down to those tasks too."""
    known: dict[int, HeldBy] = {}
    found = [_describe(tree, hop, known) for hop in ends]
    tasks = {hop: held_by for held_by, _, hop in found if held_by.container == "Task"}
    return [(held_by if held_by.container == "Task" else tasks.get(hop, held_by), way) for held_by, way, hop in found]
