"""python always_in_flight.py BYTES KEPT: each request allocates a block, fills it later and frees it. It keeps KEPT."""

import ctypes
import sys
import time

import leakblame

SIZE, KEPT = int(sys.argv[1]), []
libc = ctypes.CDLL(None)
libc.malloc.restype = ctypes.c_void_p
time.sleep(0.6)
for number in range(16):
    with leakblame.request(f"image-{number}", "POST /image"):
        block = ctypes.c_void_p(libc.malloc(SIZE))
        KEPT.append(b"x" * int(sys.argv[2]))
        time.sleep(0.1 * bool(number))
        ctypes.memset(block, 1, SIZE)
        time.sleep(0.2)
        libc.free(block)
