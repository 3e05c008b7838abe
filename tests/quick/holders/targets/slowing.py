"""python slowing.py [two_holders]: one line leaks fast for 300 requests, and then at a fifth of that pace for 300 more.

With `two_holders`, what it makes at first fills a cache, and only the rest leaks.
"""

import sys
import time

from leakblame import request

KEPT = []
FIRST = [] if "two_holders" in sys.argv else KEPT

for number in range(600):
    with request(f"req-{number}", "work"):
        holder, size = (FIRST, 200_000) if number < 300 else (KEPT, 40_000)
        holder.append(bytes(size))
    time.sleep(0.003)
