"""Outlines of a package's published releases: its classes and functions with their kinds and parameters, and no bodies.

Only the files that are asked for are read out of a wheel, so none is downloaded whole or installed.
"""

import ast
import json
import os
import re
import urllib.request
import zipfile
from datetime import datetime
from urllib.parse import urljoin

from support import environments

INDEX = os.environ.get("PIP_INDEX_URL", "https://pypi.org/simple").rstrip("/")
KEPT_DECORATORS = {"contextmanager", "asynccontextmanager", "staticmethod", "classmethod", "property"}
FUNCTIONS = ast.FunctionDef, ast.AsyncFunctionDef


def published(package):
    """For each release of the form X.Y.Z, oldest first: when it came out, and where its wheel is."""
    url, found = f"{INDEX}/{package}/", {}
    request = urllib.request.Request(url, headers={"Accept": "application/vnd.pypi.simple.v1+json"})
    with urllib.request.urlopen(request) as response:
        for file in json.load(response)["files"]:
            named = re.fullmatch(r"\w+-(\d+)\.(\d+)\.(\d+)-.*(x86_64|any)\.whl", file["filename"])
            if named and "macosx" not in file["filename"] and not file.get("yanked"):
                date = datetime.fromisoformat(file["upload-time"][:19])
                found.setdefault(tuple(map(int, named.groups()[:3])), (date, urljoin(url, file["url"])))
    return dict(sorted(found.items()))


def _yields(node):
    inner = (child for child in ast.iter_child_nodes(node) if not isinstance(child, (*FUNCTIONS, ast.Lambda)))
    return any(isinstance(child, (ast.Yield, ast.YieldFrom)) or _yields(child) for child in inner)


def _function(node):
    for one in ast.walk(node.args):
        if isinstance(one, ast.arg):
            one.annotation = None
    node.args.defaults = [ast.Constant(None) for _ in node.args.defaults]
    node.args.kw_defaults = [one and ast.Constant(None) for one in node.args.kw_defaults]
    names = (ast.unparse(one).rpartition(".")[2] for one in node.decorator_list)
    head = f"{'async ' * isinstance(node, ast.AsyncFunctionDef)}def {node.name}({ast.unparse(node.args)})"
    return [
        *(f"@{name}" for name in names if name in KEPT_DECORATORS),
        f"{head}: {'yield' if _yields(node) else 'pass'}",
    ]


def _outline(nodes, classes):
    for node in nodes:
        if isinstance(node, FUNCTIONS) and not node.name.endswith(("_subclass__", "__getattr__")):
            yield from _function(node)
        elif isinstance(node, ast.ClassDef):
            bases = [name for name in map(ast.unparse, node.bases) if name in classes]
            yield f"class {node.name}({', '.join(bases)}):"
            is_dataclass = any("dataclass" in ast.unparse(one) for one in node.decorator_list)
            first = "def __init__(self, *args, **kwargs): pass" if is_dataclass else "pass"
            yield from (f"    {line}" for line in (first, *_outline(node.body, set())))
            classes.add(node.name)
        elif isinstance(node, (ast.Try, ast.If)):
            yield from _outline(node.body, classes)


def outline(name, url, modules):
    """A folder for PYTHONPATH, with an outline of each of these modules that the release has."""
    import fsspec

    with environments.building(key := f"outline-{name}-{len(''.join(modules))}") as folder:
        if folder:
            folder.mkdir()
            with fsspec.open(url, block_size=1 << 18, client_kwargs={"trust_env": True}) as file:
                wheel = zipfile.ZipFile(file)
                for path in {f"{module.replace('.', '/')}.py" for module in modules} & set(wheel.namelist()):
                    lines = _outline(ast.parse(wheel.read(path)).body, set())
                    (folder / path).parent.mkdir(parents=True, exist_ok=True)
                    (folder / path).write_text("\n".join(["from contextlib import *", *lines]))
    return environments.CACHE / key
