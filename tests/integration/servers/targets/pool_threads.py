"""python pool_threads.py LIBRARY: each `predict` leaks on an OpenMP pool's thread, of the runtime that PyTorch uses."""

import ctypes
import sys
import time

import leakblame

library = ctypes.CDLL(sys.argv[1])
for number in range(600):
    with leakblame.request(f"req-{number}", "predict" if number % 3 else "health"):
        library.compute(20_000 if number % 3 else 0)
    time.sleep(0.001)
