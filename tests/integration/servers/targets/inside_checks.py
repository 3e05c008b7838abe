"""Calls the adapters' shared code, which needs the shim, and prints what came of it."""

import json
import types

from _leakblame import patching, routes

paths = [("/items/2/v2", ["2"]), ("/u/1/p/21", ["1", "21"]), ("/users/e/profile", ["e"]), ("/a%20b", ["a b"])]
seen = [routes.without_values(path, values, {}) for path, values in paths]


def interrupt(*ignored):
    raise SystemExit


library = types.SimpleNamespace(__name__="library", work=lambda: "done")
patching.bracket(library, "work", lambda: None, interrupt)
try:
    library.work()
except SystemExit:
    seen.append("interrupted")
print(json.dumps(seen))
