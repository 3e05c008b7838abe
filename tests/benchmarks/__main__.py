"""tests/benchmark NAME [ARGUMENT...]. docs/figures.md gives the results."""

import importlib
import sys
import tempfile
from pathlib import Path

from support import needs

_WEB = "fastapi uvicorn gunicorn gevent httptools uvloop"
_MINILM = f"{_WEB} huggingface-hub onnxruntime"
NEEDS = {
    "accuracy": "",
    "conditions": "",
    "field": "",
    "footprint": _WEB,
    "gates": "",
    "gpu": "",
    "graphs": "",
    "logs": "",
    "looks": _WEB,
    "model": "",
    "month": "",
    "pause": "gdb memray",
    "peaks": "memray",
    "readings": "",
    "rules": "",
    "scale": "chromium playwright",
    "sensitivity": _MINILM,
    "sizing": "aiohttp fastapi flask guest gunicorn numpy uvicorn",
    "soak": _WEB,
    "speed": f"{_MINILM} allocators grpcio heaptrack memray",
    "suites": "cpython-tests hypothesis",
    "threads": "",
    "vllm": "huggingface-hub",
}

if sys.argv[1:2] not in ([name] for name in NEEDS):
    sys.exit(f"Name one of: {', '.join(NEEDS)}")
needs.install(*NEEDS[sys.argv[1]].split())
with tempfile.TemporaryDirectory(prefix="leakblame-") as scratch:
    importlib.import_module(f"benchmarks.{sys.argv[1]}").main(Path(scratch), *sys.argv[2:])
