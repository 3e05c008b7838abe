"""python large_objects.py leak|free: 100,000 bytes a request."""

import sys
import time

import leakblame

KEPT = [None] * (1000 if sys.argv[1] == "leak" else 10)
for number in range(1000):
    with leakblame.request(f"req-{number}", "serve"):
        KEPT[number % len(KEPT)] = b"x" * (100_000 + number % 2)  # planted: large
    time.sleep(0.002)
