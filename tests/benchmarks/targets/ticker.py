"""A server's loop, with FastAPI and onnxruntime loaded. For each line read, prints its longest stall since the last."""

import select
import sys
import time

import fastapi  # noqa: F401
import onnxruntime  # noqa: F401
import uvicorn.protocols.http.httptools_impl  # noqa: F401

longest, last = 0, time.perf_counter()
while True:
    if select.select([sys.stdin], [], [], 0.001)[0]:
        sys.stdin.readline() or sys.exit()
        print(longest * 1000, flush=True)
        longest = 0
    longest, last = max(longest, time.perf_counter() - last - 0.001), time.perf_counter()
