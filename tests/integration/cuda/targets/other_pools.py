"""python other_pools.py cupy|jax leak|healthy: STAND-INS with only the figures of those libraries' pools."""

import ctypes
import importlib
import os
import sys
import time

import leakblame

MIB = 1 << 20
sys.path.append(os.path.join(os.path.dirname(__file__), "site-packages"))
pool = importlib.import_module({"cupy": "cupy", "jax": "jax._src.xla_bridge"}[sys.argv[1]])
with leakblame.request("first", "health"):
    pass
ctypes.CDLL("libcuda.so.1").cuMemAlloc_v2(ctypes.byref(ctypes.c_void_p()), ctypes.c_size_t(pool.RESERVED))
pool.start()
for number in range(400):
    with leakblame.request(f"req-{number}", "generate" if number % 2 else "embed"):
        pool.used += MIB * (sys.argv[2] == "leak" and number % 2)
        time.sleep(0.003)
