"""Writes the hops from a root to a holder as a programmer would."""

import functools
import json
from pathlib import PurePath

from ...capture.format.layout import Link, Shape
from ...capture.heap_walks import Hop
from ...capture.symbols.python_definitions import Name
from ..evidence import NameOnPath

ITEMS = "[…]"
_MAIN_MODULES = ("__main__", "__mp_main__")
_OWN_WORDS: dict[int, str] = {Link.CLOSURE: "closure", Link.DEFAULT: "default", Link.VARIABLE: "local"}
_SMALL_VIEW = 4
"""A view is shown in a path only if its base array is at least this many times as large."""
_RUNNING = (Shape.FRAME, Shape.COROUTINE)


def is_ours(hop: Hop) -> bool:
    """Whether the hop is a module, class, function or frame of leakblame's own, in the server."""
    return hop.file.startswith("<leakblame>") or hop.scope.startswith("_leakblame")


def type_name(hop: Hop) -> str:
    return "lru_cache" if hop.shape == Shape.LRU_CACHE else hop.type.rpartition(".")[2]


@functools.lru_cache(maxsize=1024)
def _stem(file: str) -> str:
    path = PurePath(file)
    return path.parent.name if path.stem in ("__init__", "__main__") else path.stem


def running(what: str, hop: Hop) -> str:
    """Names a thread or a task by the function that has the variable, as in `<task app.handle>`."""
    module = "" if hop.file.startswith("<") else _stem(hop.file)
    return f"<{what} {'.'.join(filter(None, (module, hop.scope)))}>"


def _module(hop: Hop) -> str:
    return (_stem(hop.file) if hop.scope in _MAIN_MODULES else hop.scope) or hop.scope or "<module>"


def start_of(hops: list[Hop]) -> tuple[int, str]:
    """The index of the hop at which the written path begins, and its text. A task or a thread is a more useful start
    than the library's list that it is in."""
    root = hops[0]
    start, text = 0, root.name if root.shape == Shape.GLOBAL else running("thread", root)
    is_in_a_task = False
    for at, hop in enumerate(hops):
        is_running = not at or hops[at - 1].shape == Shape.STACK
        is_in_a_task = hop.shape == Shape.TASK or (is_in_a_task and hop.shape in _RUNNING)
        has_the_variable = at + 1 < len(hops) and hops[at + 1].link == Link.VARIABLE
        if hop.shape == Shape.MODULE:
            start, text = at, _module(hop)
        elif hop.shape == Shape.ATEXIT:
            start, text = at, "atexit"
        elif is_running and hop.shape in _RUNNING:
            start, text = at, running("task" if hop.shape == Shape.COROUTINE else "thread", hop)
        elif is_in_a_task and has_the_variable and not is_ours(hop):
            start, text = at, running("task", hop)
        elif hop.shape == Shape.THREAD and text == "threading":
            start, text = at, f"<thread {type_name(hop)}>"
        elif hop.type == "Logger" and hops[at - 1].name == "loggerDict":
            start, text = at, "logging.getLogger(…)"
    return start, text


def _piece(hop: Hop, parent: Hop) -> str:
    if hop.link == Link.ATTRIBUTES or hop.shape == Shape.BLOCK or parent.shape == Shape.CELL:
        return ""
    if hop.shape == parent.shape == Shape.ARRAY and hop.items < _SMALL_VIEW * parent.items:
        return ""  # a view of most of an array is that array
    if hop.shape in (Shape.FUNCTION, Shape.METHOD) and hop.scope and not hop.name and not is_ours(hop):
        callback = f"<{hop.scope.rpartition('<locals>.')[2].strip('<>')}>"
        return f"[{callback}]" if hop.link == Link.ITEM else f".{callback}"
    if hop.link == Link.ITEM:
        return ITEMS
    if hop.link == Link.KEY:
        return f"[{json.dumps(hop.name, ensure_ascii=False)}]"
    if hop.link in _OWN_WORDS:
        return f".<{_OWN_WORDS[hop.link]} {hop.name}>"
    return f".{hop.name}" if hop.name else f".<{type_name(hop)}>"


def pieces_after(hops: list[Hop], start: int) -> list[str]:
    """The text that each hop after `start` adds to the path, such as `.name`. It may be empty."""
    pieces = [""]
    for at in range(start + 1, len(hops)):
        hop = hops[at]
        # Leave out the tuple or dict in between, which does not appear in source code.
        if hop.link in (Link.CLOSURE, Link.DEFAULT, Link.KEPT_ATTRIBUTE):
            pieces[-1] = ""
        if hop.link == Link.KEPT_ATTRIBUTE and at >= start + 3 and hops[at - 3].shape == Shape.THREAD_LOCAL:
            pieces[-2] = ""
        owner = hops[at - 2] if hop.link in (Link.CLOSURE, Link.DEFAULT) else hops[at - 1]
        pieces.append("" if is_ours(owner) and at - 1 > start else _piece(hop, hops[at - 1]))
    return pieces[1:]


def path_to(hops: list[Hop]) -> str:
    start, text = start_of(hops)
    pieces = pieces_after(hops, start)
    if pieces and hops[start + 1].link == Link.VARIABLE:
        pieces[0] = f".{hops[start + 1].name}"
    return text + "".join(pieces) + (".__dict__" if hops[-1].link == Link.ATTRIBUTES else "")


def _names_of(hops: list[Hop], at: int, module: Hop) -> list[Name]:
    hop, parent = hops[at], hops[at - 1]
    if hop.link == Link.VARIABLE:
        return [Name("variable", hop.name, parent.file, parent.scope)]
    if hop.link in (Link.CLOSURE, Link.DEFAULT):
        function = hops[max(at - 2, 0)]
        return [Name("closure" if hop.link == Link.CLOSURE else "variable", hop.name, function.file, function.scope)]
    if parent.shape == Shape.MODULE:
        return [Name("global", hop.name, parent.file)]
    owner = hops[at - 2] if parent.link == Link.ATTRIBUTES else parent
    places = [(owner.file, owner.scope), (owner.file, "")] if hop.link == Link.ATTRIBUTE else []
    return [Name("attribute", hop.name, *place) for place in (*places, (module.file, owner.scope), (module.file, ""))]


def names_on(hops: list[Hop]) -> tuple[Name, ...]:
    """Where the holder may have been defined, the likeliest first."""
    start = start_of(hops)[0]
    named = [at for at in range(len(hops) - 1, start, -1) if hops[at].name and hops[at].link != Link.KEY]
    return tuple(name for at in named[:1] for name in _names_of(hops, at, hops[start]) if name.file)


def _file_with_the_name(hops: list[Hop], at: int) -> str:
    hop, parent = hops[at], hops[at - 1]
    is_once_removed = parent.link == Link.ATTRIBUTES and parent.shape != Shape.MODULE
    return hops[max(at - 2, 0)].file if is_once_removed or hop.link in (Link.CLOSURE, Link.DEFAULT) else parent.file


def trail_of(hops: list[Hop]) -> tuple[NameOnPath, ...]:
    """The names on the path. A plain namespace or a dict has no code, so its names belong to whatever has it."""
    start = start_of(hops)[0]
    found, file = [], hops[start].file
    for at in range(start + 1, len(hops)):
        if hops[at].name:
            parent = hops[at - 2] if hops[at - 1].link == Link.ATTRIBUTES else hops[at - 1]
            is_native = "." in parent.type and parent.type != "types.SimpleNamespace" and parent.shape == Shape.OTHER
            file = _file_with_the_name(hops, at) or ("" if is_native else file)
            found.append(NameOnPath(hops[at].name, path_to(hops[: at + 1]), file))
    return tuple(found)
