"""python large_heap.py objects|arrays: five million objects, or 4 GiB in 4 KiB pages. It prints its resident bytes."""

import ctypes
import gc
import resource
import sys

NO_HUGE_PAGES = 41

ctypes.CDLL(None).prctl(NO_HUGE_PAGES, 1, 0, 0, 0)
gc.disable()
if sys.argv[1] == "objects":
    KEPT = [{"id": str(number), "scores": [number / 3], "rank": number + 1000} for number in range(1_000_000)]
else:
    KEPT = [b"\xff" * (1 << 20) for _ in range(4096)]
print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss << 10, flush=True)
sys.stdin.read()
