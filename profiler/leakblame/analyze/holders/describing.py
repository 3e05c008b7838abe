"""From a block's path to its holder."""

import re
from collections import Counter, defaultdict
from itertools import groupby, pairwise
from typing import NamedTuple

from ...capture.format.layout import Link, Role, Shape, WalkFlag
from ...capture.heap_walks import NAMED_ROOTS, HeapWalk, Hop
from ..evidence import CycleStep, HeldBy, Item
from . import paths
from .containers import Tree, has_a_limit, has_items, owning_cache, stated_limit

_LENGTH = re.compile(r"[1-9]\d{0,2}")
_NOT_THE_USERS = re.compile(r"/(site|dist)-packages/|/lib(64)?/python3[.\d]*/|^$")
_WEAK_CONTAINERS = ("WeakSet", "WeakKeyDictionary", "WeakValueDictionary")
_TORCHS_WEAK_CACHE = "SharedCache"
_NO_ITEM = (Shape.BLOCK, Shape.STACK, Shape.FRAME, Shape.METHOD, Shape.CELL, Shape.WEAK)
"""The shapes that only lead to an item."""
_FIXED_TABLES = re.compile(r"(^|::)((data|dim)cache|__pyx_(code_cache|freelist\w*|mstate\w*))(\.\w+)*(\+\w+)?$")
"""The globals in which numpy and Cython keep a fixed number of blocks for reuse, full of stale pointers."""
_TASKS_SHARE = 0.25
"""Waiting tasks that have this share of a container's blocks are its holder, however few of their blocks were seen."""
_MOST_INSIDE = 12
"""The most hops that are written of the path from an item to a block."""
_DEEPEST = 48
"""The most hops on a path. The shim leaves out the hops beyond, native or not."""

_OTHER_RUNTIMES = re.compile(r"(^|/)(node(js)?|deno|bun|lib(node|v8|jvm)\.so[.\d]*)$")
"""Matches the files of runtimes with a collector of their own.
Any of their globals leads to their whole collected heap, and so to everything that it keeps."""


class Way(NamedTuple):
    """What one path says about its block."""

    held_by: HeldBy
    inside: str = ""
    """The path from the holder's item to the block."""
    item: Item | None = None
    cycle: tuple[CycleStep, ...] = ()
    is_exact: bool = False
    """Whether every link is a real reference, and none is just a word that looks like a pointer."""
    is_doubtful: bool = False
    """Whether a link is a pointer of a sort that is often stale."""


def unknown(reason: str) -> HeldBy:
    return HeldBy(status="unknown", reason=reason)


def _is_exact(hops: list[Hop]) -> bool:
    return not any(
        one.link == Link.INDIRECT or (one.link == Link.UNNAMED and one.shape != Shape.BLOCK) for one in hops[1:]
    )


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
    functions = [hop for hop in functions if not paths.is_ours(hop)]
    return next((hop for hop in functions if not _NOT_THE_USERS.search(hop.file)), next(iter(functions), None))


def _last_named(hops: list[Hop], at: int) -> int:
    """The holder as a programmer can write it. What a native type keeps in its own fields has no name."""
    for before in range(at, 0, -1):
        if hops[before].link not in (Link.UNNAMED, Link.INDIRECT) or hops[before - 1].shape == Shape.CELL:
            return before if before == at or hops[before].shape == Shape.OTHER else at
    return at


def _held(tree: Tree, lineage: list[int], hops: list[Hop], at: int) -> HeldBy:
    root, holder, way = hops[0], hops[at], hops[: at + 1]
    if root.shape == Shape.GLOBAL and _OTHER_RUNTIMES.search(root.file):
        return unknown("other-runtime")
    if paths.is_ours(hops[paths.start_of(way)[0]]) or (root.shape == Shape.GLOBAL and _FIXED_TABLES.search(root.name)):
        return unknown("unnamed")
    if root.shape == Shape.GLOBAL and not at:
        return HeldBy(status="held", path=root.name, library=root.file)
    if holder.shape == Shape.THREADS:
        return HeldBy(status="held", path=f"<threads running {holder.scope}>", container="Thread", items=holder.items)
    if holder.shape == Shape.ATEXIT:
        return HeldBy(status="held", path="atexit", container="atexit", items=holder.items)
    if task := _waiting_task(hops, at):
        return HeldBy(status="held", path=paths.running("task", task), container="Task")
    weak = next((place for place, hop in enumerate(way) if hop.type in _WEAK_CONTAINERS), None)
    keeps_its_keys = weak is not None and bool(holder.roles & Role.KEEPS_KEYS)
    if weak is not None and at - weak <= 2 and not keeps_its_keys:
        return HeldBy(status="unknown", reason="weak", is_weak=True)
    has_limit = has_a_limit(holder) and has_items(holder)
    stated = stated_limit(hops, at) if has_items(holder) and not has_limit else None
    shown = weak if keeps_its_keys and weak else at if has_limit else _last_named(hops, at)
    way = hops[: shown + 1]
    return HeldBy(
        status="held",
        path=paths.path_to(way) + paths.ITEMS * (keeps_its_keys or has_items(hops[shown])),
        container=paths.type_name(hops[shown]) if shown else None,
        items=holder.items if has_items(holder) and (shown == at or keeps_its_keys) else None,
        max_items=holder.limit if has_limit else None,
        stated_limit=stated,
        has_growing_items=(has_limit or stated is not None) and tree.has_growing_items(lineage, at),
        has_shared_items=has_limit and tree.has_shared_items(lineage, at),
        is_weak=holder.type == _TORCHS_WEAK_CACHE,
        keeps_its_keys=keeps_its_keys,
        names=paths.names_on(way),
        trail=paths.trail_of(way),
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


def _item_at(hops: list[Hop], at: int) -> int:
    """The index of the holder's item that the path goes through. A chain is its own first item."""
    first = at + 1 if has_items(hops[at]) or hops[at].shape == Shape.THREADS else at
    while first < len(hops) and first > at and owning_cache(hops, first) == at:
        first += 1
    while at < first < len(hops) - 1 and hops[first].shape in _NO_ITEM and hops[first + 1].shape != Shape.BLOCK:
        first += 1
    return first


def _inside(hops: list[Hop], first: int) -> str:
    """The path from one of the holder's items to the block, as text. Repeated hops are written once."""
    if first >= len(hops) or hops[first].shape == Shape.BLOCK or len(hops) >= _DEEPEST:
        return ""
    typed = (
        f"[<{paths.type_name(hop)}>]" if piece == paths.ITEMS and hop.shape == Shape.OTHER and after.name else piece
        for piece, hop, after in zip(
            paths.pieces_after(hops, first), hops[first + 1 :], [*hops[first + 2 :], hops[0]], strict=False
        )
    )
    pieces = [piece for piece, _ in groupby(filter(None, typed))]
    text = paths.type_name(hops[first]) + "".join(pieces[:_MOST_INSIDE])
    if pieces:
        last_object = [hop for hop in hops if hop.shape != Shape.BLOCK][-1]
        text += f" → {paths.type_name(last_object)}"
    if hops[-1].shape == Shape.BLOCK and hops[-1].link == Link.INDIRECT:
        text += _native_path(hops[-1])
    return text


def _cycle(hops: list[Hop]) -> tuple[CycleStep, ...]:
    """The cycle at the start of a path of garbage, turned so that it always begins at the same step."""
    end = next((at for at, hop in enumerate(hops) if hop.roles & Role.CLOSES_CYCLE), 0)
    ring = hops[1 : end + 1]
    ring = [hop for at, hop in enumerate(ring) if not at or hop.link != Link.ATTRIBUTES]
    steps = [
        CycleStep(paths.type_name(hop), after.name, hop.file, hop.scope * (hop.shape in (Shape.FRAME, Shape.COROUTINE)))
        for hop, after in pairwise(ring)
    ]
    first = min(range(len(steps)), key=lambda at: (not steps[at].name, steps[at:] + steps[:at]), default=0)
    return (*steps[first:], *steps[:first])


def _without_a_holder(walk: HeapWalk, hops: list[Hop]) -> Way:
    match hops[0].shape:
        case Shape.GARBAGE:
            is_off = not walk.flags & WalkFlag.COLLECTOR_IS_ON
            return Way(HeldBy(status="garbage", is_collector_off=is_off), cycle=_cycle(hops))
        case Shape.LOST:
            return Way(_lost(walk, hops))
        case Shape.INTERNED:
            return Way(HeldBy(status="held", path="<interned strings>"), item=Item("str", ""))
    return Way(unknown("free-list" if hops[0].shape == Shape.FREE_LIST else "unnamed"))


def _describe(tree: Tree, hop: int, known: dict[int, HeldBy]) -> tuple[Way, int]:
    """Returns what the path to this hop says, and the holder's hop. `known` caches holders by their hop."""
    walk = tree.walk
    lineage = walk.lineage(hop)
    hops = [walk.hops[number] for number in lineage]
    if hops[0].shape not in NAMED_ROOTS:
        return _without_a_holder(walk, hops), 0
    at = tree.holder_on(lineage)
    if has_a_limit(hops[at]) or any(later.shape == Shape.TASK for later in hops[at:]):
        held_by = _held(tree, lineage, hops, at)  # it depends on the hops below too
    elif lineage[at] in known:
        held_by = known[lineage[at]]
    else:
        held_by = known[lineage[at]] = _held(tree, lineage, hops, at)
    first = _item_at(hops, at)
    has_an_item = at < first < len(hops) and hops[first].shape not in _NO_ITEM and held_by.container != "Task"
    has_an_item &= held_by.items is not None
    item = Item(paths.type_name(hops[first]), hops[first].file) if has_an_item else None
    inside = _inside(hops, first) if first else ""
    return Way(held_by, inside, item, (), _is_exact(hops), bool(hops[-1].roles & Role.DOUBTFUL)), lineage[at]


def describe(tree: Tree, ends: list[int]) -> list[Way]:
    """What each block's path says. If waiting tasks pile up in a container, its other blocks, such as the timers that
    they wait on, are put down to those tasks too. The tasks of a few open requests speak for no others."""
    known: dict[int, HeldBy] = {}
    found = [_describe(tree, hop, known) for hop in ends]
    blocks, tasks = Counter(hop for _, hop in found), {}
    in_tasks: defaultdict[int, list[int]] = defaultdict(list)
    for end, (way, hop) in zip(ends, found, strict=True):
        if way.held_by.container == "Task":
            tasks[hop] = way.held_by
            in_tasks[hop].append(end)
    piles = {hop for hop, own in in_tasks.items() if len(own) >= _TASKS_SHARE * blocks[hop] or tree.pile_up(own)}
    return [
        way._replace(held_by=tasks[hop]) if hop in piles and way.held_by.container != "Task" else way
        for way, hop in found
    ]
