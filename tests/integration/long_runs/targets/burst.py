"""Fills its logs far faster than they are compacted, says so, and stays."""

import time

for _ in range(50):
    held = [bytes(9000) for _ in range(4000)]
print(flush=True)
time.sleep(60)
