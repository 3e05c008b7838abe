"""churning.py BYTES [LABEL]: serves until it is stopped, with a cache that turns over and many children."""

import collections
import itertools
import subprocess
import sys
import time

import leakblame

LEAKED, LABEL = int(sys.argv[1]), sys.argv[2] if sys.argv[2:] else "POST /embed"
CACHE, KEPT = collections.deque(maxlen=300), []


def remember():
    KEPT.append(bytes(LEAKED - sys.getsizeof(b"")))  # planted: churning


print("serving", flush=True)
for number in itertools.count():
    with leakblame.request(f"secret-{number}", "GET /health" if number % 4 else LABEL):
        CACHE.append(bytes(4000))
        if LEAKED and not number % 4:
            remember()
    if not number % 100:
        subprocess.run(["true"])
    time.sleep(0.001)
