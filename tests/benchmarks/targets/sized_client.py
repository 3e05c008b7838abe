"""sized_client.py PORT CONCURRENCY RECORDER FOLDER: posts each file in FOLDER, and prints how many were answered.

It also plays the model that the server waits for. That answers a moment after its batch is full, so CONCURRENCY
requests hold their memory at once, however slow the guest is. The first failure ends the traffic.
"""

import contextlib
import http.client
import os
import socket
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

MOMENT, PATIENCE = 0.3, 180
TYPES = {".json": "application/json", ".rgb": "application/octet-stream"}
port, concurrency, recorder = map(int, sys.argv[1:4])
failed = threading.Event()
batch = threading.Barrier(concurrency, lambda: time.sleep(MOMENT))


def infer(caller):
    with caller, contextlib.suppress(threading.BrokenBarrierError):
        batch.wait()


def model(listener):
    while True:
        threading.Thread(target=infer, args=[listener.accept()[0]], daemon=True).start()


def connect():
    return contextlib.closing(http.client.HTTPConnection("127.0.0.1", port, timeout=PATIENCE))


def wait_until_up():
    deadline = time.monotonic() + PATIENCE
    while time.monotonic() < deadline and os.path.exists(f"/proc/{recorder}"):
        with contextlib.suppress(OSError), connect() as connection:
            return connection.connect()
        time.sleep(0.5)


def is_answered(path):
    if failed.is_set():
        return False
    headers = {"Content-Type": TYPES[path.suffix], "X-Request-ID": f"req-{path.stem}"}
    with contextlib.suppress(OSError, http.client.HTTPException), connect() as connection:
        connection.request("POST", "/predict", path.read_bytes(), headers)
        response = connection.getresponse()
        if response.read() and response.status == 200:
            return True
    failed.set()
    batch.abort()
    return False


listener = socket.create_server(("127.0.0.1", int(os.environ["MODEL_PORT"])))
threading.Thread(target=model, args=[listener], daemon=True).start()
wait_until_up()
with ThreadPoolExecutor(concurrency) as pool:
    print(sum(pool.map(is_answered, sorted(Path(sys.argv[4]).iterdir()))))
