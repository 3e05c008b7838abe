"""Starts the demo's server under `leakblame run`, sends it traffic and stops it."""

import contextlib
import http.client
import importlib.util
import json
import os
import random
import socket
import subprocess
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from ..errors import LeakblameError

_WORKERS, _CLIENTS, _PER_CONNECTION = 2, 8, 25


def _send(port: int, numbers: range) -> None:
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port, timeout=60)) as connection:
        for number in numbers:
            chance = random.Random(number)
            headers = {"X-Request-ID": f"req-{number}", "Content-Type": "application/json"}
            if chance.random() < 0.25:
                connection.request("GET", f"/models/m{number % 7}", headers=headers)
            else:
                text = f"{'café' if chance.random() < 0.15 else 'tea'} for table {number}"
                connection.request("POST", "/embed", json.dumps({"text": text}).encode(), headers)
            connection.getresponse().read()


def record(folder: Path, count: int, tell: Callable[[str], None]) -> None:
    if missing := [
        name for name in ("fastapi", "uvicorn", "onnxruntime", "onnx") if not importlib.util.find_spec(name)
    ]:
        raise LeakblameError(f"the demo needs {', '.join(missing)}. Run: pip install {' '.join(missing)}")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    server = [
        "-m",
        "uvicorn",
        "leakblame.demo.server:app",
        "--port",
        str(port),
        "--workers",
        str(_WORKERS),
        "--no-access-log",
    ]
    command = [
        sys.executable,
        "-m",
        "leakblame",
        "run",
        "--no-report",
        "-o",
        str(folder),
        "--",
        sys.executable,
        *server,
    ]
    tell(f"$ leakblame run -o {folder} -- python {' '.join(server)}")
    # On a busy machine a worker takes over 5 s to load, and uvicorn would kill it for that.
    environment = os.environ | {"ORT_DISABLE_TELEMETRY": "1", "UVICORN_TIMEOUT_WORKER_HEALTHCHECK": "120"}
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=environment) as recorder:
        try:
            started, line = 0, ""
            for line in recorder.stderr or ():
                started += "Application startup complete" in line
                if started == _WORKERS or "Error" in line:
                    break
            if started < _WORKERS:
                raise LeakblameError(line.strip().removeprefix("Error: ") or "the demo's server did not start.")
            tell(f"Sending {count:,} requests, {_CLIENTS} at a time\n")
            batches = [range(first, min(first + _PER_CONNECTION, count)) for first in range(0, count, _PER_CONNECTION)]
            with ThreadPoolExecutor(_CLIENTS) as clients:
                list(clients.map(lambda numbers: _send(port, numbers), batches))
        finally:
            recorder.terminate()
            recorder.communicate()
