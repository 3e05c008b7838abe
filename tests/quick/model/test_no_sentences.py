"""The analyzer holds no sentences: report/sentences/ has them all."""

import ast
import re
from pathlib import Path

from leakblame import analyze

ROOT = Path(analyze.__file__).parent
FILES = [path for path in ROOT.rglob("*.py") if path != ROOT / "__init__.py"]


def test_sentences_are_only_in_errors_and_documentation():
    for path in FILES:
        tree = ast.parse(path.read_text())
        allowed = [node for node in ast.walk(tree) if isinstance(node, ast.Raise)]
        allowed += [node.value for node in ast.walk(tree) if isinstance(node, ast.Expr)]
        exempt = {inner for node in allowed for inner in ast.walk(node)}
        for node in set(ast.walk(tree)) - exempt:
            if isinstance(node, ast.Constant) and isinstance(node.value, str):
                assert not re.search(r"[a-z]+ [a-z]+ [a-z]+", node.value), f"{path}: {node.value}"
