"""Whether a line of a Python file is part of a loop."""

import ast

_LOOPS = ast.For | ast.AsyncFor | ast.While | ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp


def is_in_a_loop(line: int, source: str) -> bool:
    try:
        loops = [node for node in ast.walk(ast.parse(source)) if isinstance(node, _LOOPS)]
    except (SyntaxError, ValueError, RecursionError):  # it may be for a newer Python than ours
        return False
    return any(loop.lineno <= line <= (loop.end_lineno or 0) for loop in loops)
