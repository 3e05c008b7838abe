"""python blocking.py THREADS: a worker that blocks until it is given a byte, and that exits with 7 at SIGTERM."""

import os
import signal
import sys
import threading
import time

BALLAST = b"x" * (400 << 20)  # so that a heap walk's pause is long enough to aim at
signal.signal(signal.SIGTERM, lambda *_: os._exit(7))
for _ in range(int(sys.argv[1]) - 1):
    threading.Thread(target=time.sleep, args=[600], daemon=True).start()
while True:
    os.write(1, b".")
    os.read(0, 2 << 20)  # it allocates its buffer, and then blocks
