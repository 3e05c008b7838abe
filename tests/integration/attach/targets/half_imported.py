"""A Flask app that stands in the middle of importing Flask until it is attached to."""

import importlib.machinery
import sys
import time


def pause(event, arguments):
    """flask.app imports others before it defines Flask. A finder could not wait here, as it has the import lock."""
    if event == "import" and "flask.app" in sys.modules and "_leakblame" not in sys.modules:
        print("importing", flush=True)
        while not getattr(sys.modules.get("_leakblame"), "is_started", False):
            time.sleep(0.01)


sys.addaudithook(pause)
app = importlib.import_module("flask").Flask("half")
app.add_url_rule("/items/<name>", "item", lambda name: name)
for _ in range(20):
    app.test_client().get("/items/one").close()
print(type(sys.modules["flask.app"].__spec__) is importlib.machinery.ModuleSpec, flush=True)
sys.stdin.read()
