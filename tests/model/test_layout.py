"""The analyzer's layers import one way, and hold no sentences."""

import ast
import re
from pathlib import Path

from leakblame import analyze

ROOT = Path(analyze.__file__).parent
LAYERS = [
    "stats",
    "evidence",
    "finding",
    "known_causes",
    "tables",
    "holders",
    "leaks",
    "ledger",
    "verdicts",
    "analysis",
    "views",
    "compare",
]
FILES = [path for path in ROOT.rglob("*.py") if path != ROOT / "__init__.py"]


def test_each_layer_imports_only_those_before_it():
    for path in FILES:
        *folders, name = path.relative_to(ROOT).with_suffix("").parts
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom) and node.level == len(folders) + 1:
                target = node.module.split(".")[0] if node.module else node.names[0].name
                assert LAYERS.index(target) <= LAYERS.index([*folders, name][0]), f"{path} imports {target}"


def test_sentences_are_only_in_errors_and_documentation():
    for path in FILES:
        tree = ast.parse(path.read_text())
        allowed = [node for node in ast.walk(tree) if isinstance(node, ast.Raise)]
        allowed += [node.value for node in ast.walk(tree) if isinstance(node, ast.Expr)]
        exempt = {inner for node in allowed for inner in ast.walk(node)}
        for node in set(ast.walk(tree)) - exempt:
            if isinstance(node, ast.Constant) and isinstance(node.value, str):
                assert not re.search(r"[a-z]+ [a-z]+ [a-z]+", node.value), f"{path}: {node.value}"
