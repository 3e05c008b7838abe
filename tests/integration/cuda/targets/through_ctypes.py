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


def refused():
    error, block = ctypes.c_int.in_dll(driver, "stand_in_error"), take(driver.cuMemAlloc_v2, 1000)
    error.value = 1
    driver.cuMemFree_v2(block)
    error.value = 712
    take(driver.cuMemHostAlloc)


def retried():
    ctypes.c_int.in_dll(driver, "stand_in_error").value = 2
    for _ in range(2):
        take(driver.cuMemAlloc_v2)


def handles():
    """Of 1, 2, 3 and 4 KB, only the first two still have a use at the end."""
    on_gpu_0 = (ctypes.c_int * 8)(1, 0, 1, 0)
    made = [ctypes.c_void_p() for _ in range(4)]
    for number, handle in enumerate(made, 1):
        driver.cuMemCreate(ctypes.byref(handle), ctypes.c_size_t(1000 * number), on_gpu_0)
    driver.cuMemRetainAllocationHandle(ctypes.byref(ctypes.c_void_p()), made[0])
    for number, handle in enumerate(made[1:], 1):
        driver.cuMemMap(ctypes.c_size_t(number * 2 * SIZE), ctypes.c_size_t(2 * SIZE), 0, handle, 0)
    for handle in made:
        driver.cuMemRelease(handle)
    driver.cuMemUnmap(ctypes.c_size_t(4 * SIZE), ctypes.c_size_t(4 * SIZE))


def objects():
    import leakblame

    calls = {
        "streams": (driver.cuStreamCreate, driver.cuStreamDestroy_v2),
        "events": (driver.cuEventCreate, driver.cuEventDestroy_v2),
        "graphs": (driver.cuGraphInstantiateWithFlags, driver.cuGraphExecDestroy),
    }
    for number in range(1500):
        with leakblame.request(f"req-{number}", "embed"):
            for name, (make, destroy) in calls.items():
                destroy(take(make))
                if name in sys.argv or not number % 500:
                    make(ctypes.byref(ctypes.c_void_p()))  # planted: object
            time.sleep(0.0003)


def pinned_pool():
    import leakblame

    pool = ctypes.CDLL(sys.argv[2])
    for number in range(200):
        with leakblame.request(f"req-{number}", "embed"):
            take(pool.pin)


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
