"""A Flask app that stands in the middle of importing Flask until it is attached to."""

import importlib.machinery
import sys
import time


class Pause:
    def find_spec(self, name, path=None, target=None):
        if name.startswith("flask.") and "flask.app" in sys.modules:  # flask.app imports it before it defines Flask
            sys.meta_path[sys.meta_path.index(self)] = importlib.machinery.BuiltinImporter
            print("importing", flush=True)
            while not getattr(sys.modules.get("_leakblame"), "is_started", False):
                time.sleep(0.01)


sys.meta_path.insert(0, Pause())
app = importlib.import_module("flask").Flask("half")
app.add_url_rule("/items/<name>", "item", lambda name: name)
for _ in range(20):
    app.test_client().get("/items/one").close()
print(type(sys.modules["flask.app"].__spec__) is importlib.machinery.ModuleSpec, flush=True)
sys.stdin.read()
