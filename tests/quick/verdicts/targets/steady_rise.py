"""Keeps another MiB every 10 ms or so, for 250 MiB."""

import time

KEPT = []
for _ in range(250):
    KEPT.append(b"x" * (1 << 20))
    time.sleep(0.01)
