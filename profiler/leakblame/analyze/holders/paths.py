"""Writes the steps from a root to a holder as a programmer would."""

import functools
from pathlib import PurePath

from ...capture.heap_walks import Link, Shape, Step
from ...capture.symbols.python_definitions import Name

ITEMS = "[…]"
_MAIN_MODULES = ("__main__", "__mp_main__")
_OWN_WORDS: dict[int, str] = {Link.CLOSURE: "closure", Link.DEFAULT: "default", Link.VARIABLE: "local"}
_SMALL_VIEW = 4
_RUNNING = (Shape.FRAME, Shape.COROUTINE)


def type_name(step: Step) -> str:
    return "lru_cache" if step.shape == Shape.LRU_CACHE else step.type.rpartition(".")[2]


@functools.lru_cache(maxsize=1024)
def _stem(file: str) -> str:
    path = PurePath(file)
    return path.parent.name if path.stem in ("__init__", "__main__") else path.stem


def running(what: str, step: Step) -> str:
    """Names a thread or a task by the function that has the variable, as in `<task app.handle>`."""
    module = "" if step.file.startswith("<") else _stem(step.file)
    return f"<{what} {'.'.join(filter(None, (module, step.scope)))}>"


def _module(step: Step) -> str:
    return (_stem(step.file) if step.scope in _MAIN_MODULES else step.scope) or step.scope or "<module>"


def _start(steps: list[Step]) -> tuple[int, str]:
    """Where the path is best begun, and with what. A task or a thread says more than whoever lists it."""
    root = steps[0]
    start, text = 0, root.name if root.shape == Shape.GLOBAL else running("thread", root)
    is_in_a_task = False
    for at, step in enumerate(steps):
        is_in_a_task = step.shape == Shape.TASK or (is_in_a_task and step.shape in _RUNNING)
        has_the_variable = at + 1 < len(steps) and steps[at + 1].link == Link.VARIABLE
        if step.shape == Shape.MODULE:
            start, text = at, _module(step)
        elif is_in_a_task and has_the_variable:
            start, text = at, running("task", step)
        elif step.shape == Shape.THREAD and text == "threading":
            start, text = at, f"<thread {type_name(step)}>"
        elif step.type == "Logger" and steps[at - 1].name == "loggerDict":
            start, text = at, "logging.getLogger(…)"
    return start, text


def _piece(step: Step, parent: Step) -> str:
    if step.link == Link.ATTRIBUTES or step.shape == Shape.BLOCK or parent.shape == Shape.CELL:
        return ""
    if step.shape == parent.shape == Shape.ARRAY and step.items < _SMALL_VIEW * parent.items:
        return ""  # a view of most of an array is that array
    if step.link == Link.ITEM:
        return ITEMS
    if step.link in _OWN_WORDS:
        return f".<{_OWN_WORDS[step.link]} {step.name}>"
    return f".{step.name}" if step.name else f".<{type_name(step)}>"


def pieces_after(steps: list[Step], start: int) -> list[str]:
    """The text that each step after `start` adds to the path, such as `.name`. It may be empty."""
    pieces = [""]
    for at in range(start + 1, len(steps)):
        step = steps[at]
        # The tuple or dict in between is one that nobody writes.
        if step.link in (Link.CLOSURE, Link.DEFAULT, Link.KEPT_ATTRIBUTE):
            pieces[-1] = ""
        if step.link == Link.KEPT_ATTRIBUTE and at >= start + 3 and steps[at - 3].shape == Shape.THREAD_LOCAL:
            pieces[-2] = ""
        pieces.append(_piece(step, steps[at - 1]))
    return pieces[1:]


def path_to(steps: list[Step]) -> str:
    start, text = _start(steps)
    pieces = pieces_after(steps, start)
    if pieces and steps[start + 1].link == Link.VARIABLE:
        pieces[0] = f".{steps[start + 1].name}"
    return text + "".join(pieces) + (".__dict__" if steps[-1].link == Link.ATTRIBUTES else "")


def _names_of(steps: list[Step], at: int, module: Step) -> list[Name]:
    step, parent = steps[at], steps[at - 1]
    if step.link == Link.VARIABLE:
        return [Name("variable", step.name, parent.file, parent.scope)]
    if step.link in (Link.CLOSURE, Link.DEFAULT):
        function = steps[max(at - 2, 0)]
        return [Name("closure" if step.link == Link.CLOSURE else "variable", step.name, function.file, function.scope)]
    if parent.shape == Shape.MODULE:
        return [Name("global", step.name, parent.file)]
    owner = steps[at - 2] if parent.link == Link.ATTRIBUTES else parent
    places = [(owner.file, owner.scope), (owner.file, "")] if step.link == Link.ATTRIBUTE else []
    return [Name("attribute", step.name, *place) for place in (*places, (module.file, owner.scope), (module.file, ""))]


def names_on(steps: list[Step]) -> tuple[Name, ...]:
    """Where the holder may have been defined, the likeliest first."""
    start = _start(steps)[0]
    named = [at for at in range(len(steps) - 1, start, -1) if steps[at].name]
    return tuple(name for at in named[:1] for name in _names_of(steps, at, steps[start]) if name.file)
