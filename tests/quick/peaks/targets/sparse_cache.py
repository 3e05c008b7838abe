"""python sparse_cache.py steady|burst: a cache of 256 KiB mappings turns over, and only a page of each is touched.

Half way, 8 MiB is held for a moment, so that there is a mark. With `burst` that is 96 MiB of filled mappings.
"""

import collections
import mmap
import sys
import time

SIZE = 256 << 10
CACHE = collections.deque(maxlen=400)
BALLAST = b"x" * (128 << 20)


def mapping(touched):
    made = mmap.mmap(-1, SIZE, mmap.MAP_PRIVATE)
    made.write(bytes(touched))
    return made


for number in range(3000):
    CACHE.append(mapping(4096))
    if number == 1500:
        held = [mapping(SIZE) for _ in range(384 if sys.argv[1] == "burst" else 32)]  # planted: burst
        del held
    time.sleep(0.001)
