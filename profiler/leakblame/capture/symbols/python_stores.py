"""The lines of a Python file that put something into a container, which is known only by its name."""

import ast
from collections.abc import Iterator

_METHODS = {
    *("add", "append", "appendleft", "extend", "insert", "put", "put_nowait", "register", "setdefault", "update"),
}
_FUNCTIONS = {"heappush", "insort", "setattr"}


def _names(node: ast.AST) -> Iterator[object]:
    """The name that an expression ends in, and its literal keys: `items` and `k` for `self.items["k"][user]`."""
    match node:
        case ast.Name(id=name) | ast.Attribute(attr=name):
            yield name
        case ast.Subscript(value=container, slice=key):
            yield key.value if isinstance(key, ast.Constant) else None
            yield from _names(container)
        case ast.Call(func=ast.Attribute(value=container, attr="setdefault" | "get")):
            yield from _names(container)


def _changed(node: ast.AST, function: str) -> ast.AST | None:
    """The expression that this node adds to, if any. Outside a constructor, an assignment may add to a chain."""
    match node:
        case ast.Call(func=ast.Attribute(value=container, attr=method)) if method in _METHODS:
            return container
        case ast.Call(func=ast.Name(id=name) | ast.Attribute(attr=name), args=[first, *_]) if name in _FUNCTIONS:
            return first
        case ast.Subscript(value=container, ctx=ast.Store()) | ast.AugAssign(target=container):
            return container
        case ast.Attribute(ctx=ast.Store()) if function not in ("__init__", "<module>"):
            return node
    return None


def _stores(node: ast.AST, name: str, function: str) -> Iterator[tuple[int, str]]:
    for child in ast.iter_child_nodes(node):
        if (container := _changed(child, function)) and name in _names(container):
            yield getattr(child, "lineno", 0), function
        is_a_function = isinstance(child, ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda)
        yield from _stores(child, name, getattr(child, "name", "<lambda>") if is_a_function else function)


def lines_of(name: str, source: str) -> list[tuple[int, str]]:
    """Each such line, with the function that it is in."""
    try:
        return sorted(set(_stores(ast.parse(source), name, "<module>"))) if name in source else []
    except (SyntaxError, ValueError, RecursionError):  # it may be for a newer Python than ours
        return []
