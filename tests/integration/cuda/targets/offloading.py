"""offloading.py registered|unregistered: has CUDA pin 700 MiB of its own memory, as for KV offload, and leaks."""

import ctypes
import sys
import time

import leakblame

driver, KEPT = ctypes.CDLL("libcuda.so.1"), []
cache = bytearray(b"\1") * (700 << 20)
start = ctypes.c_void_p(ctypes.addressof(ctypes.c_char.from_buffer(cache)))
driver.cuMemHostRegister_v2(start, ctypes.c_size_t(len(cache)), 0)
if sys.argv[1] == "unregistered":
    driver.cuMemHostUnregister(start)
for _ in range(300):
    with leakblame.request(label="work"):
        KEPT.append(bytearray(20_000))
        time.sleep(0.005)
