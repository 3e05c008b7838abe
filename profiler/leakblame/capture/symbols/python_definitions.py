"""The line of a Python file that first gives a variable or an attribute its value."""

import ast
from collections.abc import Iterator
from typing import Literal, NamedTuple

_FUNCTIONS = ast.FunctionDef | ast.AsyncFunctionDef
_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)


class Name(NamedTuple):
    kind: Literal["global", "attribute", "variable", "reference", "closure"]
    """A `reference` is a variable on a cycle. A line that gives it a constant is not meant, and one that handles an
    exception is likelier than others."""
    text: str
    file: str
    scope: str = ""
    """The class that has the attribute, or the function that has the variable or uses it."""


def _bindings(node: ast.AST, text: str, scopes: tuple[ast.AST, ...]) -> Iterator[tuple[int, bool, tuple[ast.AST, ...]]]:
    """Yields each binding of `text`: its line, whether it is after a dot, and the functions and classes around it."""
    for child in ast.iter_child_nodes(node):
        match child:
            case ast.Attribute(attr=name, ctx=ast.Store()) if name == text:
                yield child.lineno, True, scopes
            case ast.Name(id=name, ctx=ast.Store()) | ast.arg(arg=name) if name == text:
                yield child.lineno, False, scopes
            case ast.FunctionDef(name=name) | ast.AsyncFunctionDef(name=name) | ast.ClassDef(name=name) if name == text:
                yield child.lineno, False, scopes
        yield from _bindings(child, text, (*scopes, child) if isinstance(child, _SCOPES) else scopes)


def _is_meant(name: Name, is_dotted: bool, scopes: tuple[ast.AST, ...]) -> bool:
    around = [getattr(scope, "name", "") for scope in scopes]
    if name.kind == "global":
        declared = (node.names for scope in scopes[-1:] for node in ast.walk(scope) if isinstance(node, ast.Global))
        return not is_dotted and (not scopes or any(name.text in names for names in declared))
    if name.kind in ("variable", "reference"):
        return not is_dotted and around[-1:] == [name.scope]
    if name.kind == "closure":
        inner = (node.name for scope in scopes[-1:] for node in ast.walk(scope) if isinstance(node, _SCOPES))
        return not is_dotted and name.scope in inner and around[-1:] != [name.scope]
    if not name.scope:
        return is_dotted
    return name.scope in around if is_dotted else around[-1:] == [name.scope]


def parameters_at(line: int, source: str) -> list[str]:
    """The parameters with a default, of the innermost function that has this line."""
    try:
        functions = [node for node in ast.walk(ast.parse(source)) if isinstance(node, _FUNCTIONS)]
    except (SyntaxError, ValueError, RecursionError):
        return []
    around = [node.args for node in functions if node.lineno <= line <= (node.end_lineno or 0)]
    return [one.arg for taken in around[-1:] for one in (*taken.args[::-1][: len(taken.defaults)], *taken.kwonlyargs)]


def line_of(name: Name, source: str) -> int | None:
    try:
        found = list(_bindings(tree := ast.parse(source), name.text, ()))
    except (SyntaxError, ValueError, RecursionError):  # it may be for a newer Python than ours
        return None
    if name.kind == "reference":
        assignments = (node for node in ast.walk(tree) if isinstance(node, ast.Assign | ast.AnnAssign))
        constants = {node.lineno for node in assignments if isinstance(node.value, ast.Constant | None)}
        handlers = [node for node in ast.walk(tree) if isinstance(node, ast.ExceptHandler)]
        found = [one for one in found if one[0] not in constants and _is_meant(name, *one[1:])]
        found = [one for one in found if any(at.lineno <= one[0] <= (at.end_lineno or 0) for at in handlers)] or found
    return min((line for line, is_dotted, scopes in found if _is_meant(name, is_dotted, scopes)), default=None)
