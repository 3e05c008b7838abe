"""tests/benchmark NAME [ARGUMENT...]. docs/figures.md gives the results."""

import importlib
import sys
import tempfile
from pathlib import Path

NAMES = ["speed", "footprint", "model", "accuracy", "sensitivity", "pause", "looks", "scale", "suites", "vllm", "gpu"]
NAMES += ["threads", "soak", "month", "logs"]

if sys.argv[1:2] not in ([name] for name in NAMES):
    sys.exit(f"Name one of: {', '.join(NAMES)}")
with tempfile.TemporaryDirectory(prefix="leakblame-") as scratch:
    importlib.import_module(f"benchmarks.{sys.argv[1]}").main(Path(scratch), *sys.argv[2:])
