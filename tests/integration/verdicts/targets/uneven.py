"""python uneven.py keep|drop: marks no requests, and makes small blocks slowly for three seconds, then fast for one."""

import sys
import time

TIMES = [step / 4 for step in range(12)] + [3 + step / 24 for step in range(24)]
kept = [None] * len(TIMES)
start = time.monotonic()
for number, due in enumerate(TIMES):
    time.sleep(max(start + due - time.monotonic(), 0))
    kept[number if sys.argv[1] == "keep" else 0] = bytes(700)  # planted: uneven
