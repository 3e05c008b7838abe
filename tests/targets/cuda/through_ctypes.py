"""python through_ctypes.py NAME: runs the function of that name against the stand-in driver."""

import ctypes
import os
import sys
import time
from pathlib import Path

driver = ctypes.CDLL("libcuda.so.1")
SIZE = 1 << 20
PINNED, ON_DEVICE = [], []


def take(function, size=SIZE):
    block = ctypes.c_void_p()
    function(ctypes.byref(block), ctypes.c_size_t(size), 0)  # planted: take
    return block


def requests():
    import leakblame

    for number in range(200):
        with leakblame.request(f"req-{number}", "embed"):
            block = take(driver.cuMemHostAlloc)
            if number % 4 or "healthy" in sys.argv:
                driver.cuMemFreeHost(block)


def kept():
    import leakblame

    for number in range(100):
        with leakblame.request(f"req-{number}", "embed"):
            PINNED.append(take(driver.cuMemHostAlloc))
            ON_DEVICE.append(take(driver.cuMemAlloc_v2).value)


def runtime():
    take(ctypes.CDLL(sys.argv[2]).cudaHostAlloc)


def contexts():
    context = ctypes.c_void_p()
    take(driver.cuMemAlloc_v2, 1000)
    take(driver.cuMemAllocAsync, 2000)
    driver.cuCtxCreate_v2(ctypes.byref(context))
    take(driver.cuMemAlloc_v2, 3000)
    take(driver.cuMemHostAlloc, 4000)
    driver.cuDevicePrimaryCtxRetain(ctypes.byref(ctypes.c_void_p()), 0)
    time.sleep(0.1)
    getattr(driver, sys.argv[2])(context if "Destroy" in sys.argv[2] else 0)


def too_much():
    take(driver.cuMemAlloc_v2, 1 << 41)


def hold():
    Path(os.environ["STAND_IN_NVML"]).write_text(sys.argv[2].format(pid=os.getpid()))
    take(driver.cuMemAlloc_v2, 5 * SIZE)
    time.sleep(2.5)


def already_running():
    """Has its entry point before anyone attaches, as an initialized runtime does."""
    allocate = ctypes.CDLL(sys.argv[2]).cudaHostAlloc if sys.argv[2:] else driver.cuMemHostAlloc
    take(allocate)
    print("ready", flush=True)
    for line in sys.stdin:
        subscriber = ctypes.c_void_p()
        if line == "profile\n":
            print(driver.cuptiSubscribe(ctypes.byref(subscriber), driver.cuInit, None), flush=True)
        else:
            print(bool(take(allocate, 3 * SIZE)), flush=True)


globals()[sys.argv[1]]()
