"""few_slots.py LIMIT: leaks as a user of its own, who may have so many threads. Prints how many could not start."""

import os
import resource
import sys
import threading
import time

import leakblame

KEPT, failures, limit = [], 0, int(sys.argv[1])
os.setuid(1_000_000 + os.getpid())
resource.setrlimit(resource.RLIMIT_NPROC, (limit, limit))
for _ in range(250):
    with leakblame.request(label="work"):
        KEPT.append(bytearray(200_000))
        try:
            (thread := threading.Thread(target=time.sleep, args=[0.005])).start()
            thread.join()
        except RuntimeError:
            failures += 1
        time.sleep(0.002)
print(failures)
