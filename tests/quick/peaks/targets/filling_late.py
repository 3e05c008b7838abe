"""Takes 256 MiB, leaves it untouched for a while, and is killed when it has filled 100 MiB.

It prints the time at which it began to fill.
"""

import ctypes
import os
import signal
import time

libc = ctypes.CDLL(None)
libc.malloc.restype = ctypes.c_void_p
block = libc.malloc(256 << 20)  # planted: block
time.sleep(2.5)
print(time.monotonic_ns(), flush=True)
ctypes.memset(block, 1, 100 << 20)
time.sleep(1.5)
os.kill(os.getpid(), signal.SIGKILL)
