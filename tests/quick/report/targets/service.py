"""A service in one loop: python service.py LEAKED_BYTES [REQUESTS [ID_PREFIX]]. One embedding in five fails."""

import contextlib
import sys
import time

import leakblame

LEAKED = int(sys.argv[1])
REQUESTS = int(sys.argv[2]) if sys.argv[2:] else 1500
PREFIX = sys.argv[3] if sys.argv[3:] else "req-"
WEIGHTS = bytearray(b"w") * (8 << 20)
FAILURES = [None] * REQUESTS


def remember(number):
    if LEAKED:
        FAILURES[number] = bytes(LEAKED - sys.getsizeof(b""))  # planted: service


def embed(number):
    words = [str(word) * 3 for word in range(20)]
    if number % 10 == 0:
        remember(number)
        raise ValueError(words)


for number in range(REQUESTS):
    label = "GET /health" if number % 2 else "POST /embed"
    with contextlib.suppress(ValueError), leakblame.request(f"{PREFIX}{number}", label):
        embed(number)
    time.sleep(0.0005)
