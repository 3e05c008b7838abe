"""patched.py MODULE...: imports those that exist, and prints the names of the methods that an adapter has patched."""

import importlib
import sys


def is_ours(value):
    file = getattr(getattr(value, "__code__", None), "co_filename", "")
    return file.startswith("<leakblame>") or type(value).__module__.startswith("_leakblame")


modules = []
for name in sys.argv[1:]:
    try:
        modules.append(importlib.import_module(name))
    except ModuleNotFoundError:
        continue
for module in modules:
    for owner in [one for one in vars(module).values() if isinstance(one, type)]:
        print(*(f"{owner.__name__}.{name}" for name, value in vars(owner).items() if is_ours(value)))
