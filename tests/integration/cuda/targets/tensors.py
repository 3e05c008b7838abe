"""python tensors.py CACHE NAME: serves as the function of that name says, over a STAND-IN driver with a 4 GiB GPU.

CACHE is a library with take(size) and give_back(block, size).
"""

import contextlib
import ctypes
import os
import random
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import leakblame

sys.path.append(os.path.join(os.path.dirname(__file__), "site-packages"))
from stand_in_tensor import Tensor, cache

MIB, GIB = 1 << 20, 1 << 30
driver = ctypes.CDLL("libcuda.so.1")
ctypes.c_size_t.in_dll(driver, "stand_in_total").value = 4 * GIB
KEPT = []


def serve(handler, count=1200, threads=1):
    def one(number):
        with contextlib.suppress(MemoryError), leakblame.request(f"req-{number}", "embed" if number % 2 else "rank"):
            activations = Tensor(random.choice([2, 4, 6]) * MIB)  # the real cache leaves 1 MiB on a block
            time.sleep(0.001)
            handler(number)
            del activations

    def work(numbers):
        for number in numbers:
            one(number)

    # A future and a result for each request would be a small leak of its own.
    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(work, [iter(range(count))] * threads))


def keep(size, every=4):
    def handler(number):
        if number % every == 1:
            KEPT.append(Tensor(size))  # planted: keep

    return handler


def leak():
    serve(keep(2 * MIB), threads=4)


def healthy():
    serve(lambda number: None, threads=4)


def full_by_leak():
    serve(keep(40 * MIB))


def huge(size):
    return lambda number: number == 301 and Tensor(size)  # planted: huge


def full_by_request():
    serve(huge(3800 * MIB), 400)


def full_by_fragmentation():
    KEPT.append([Tensor(2 * MIB) for _ in range(1500)][::10])
    serve(huge(700 * MIB), 400)


def full_by_other_process():
    ctypes.c_size_t.in_dll(driver, "stand_in_used").value += 3200 * MIB
    serve(huge(500 * MIB), 400)


def full_by_too_small():
    KEPT.append(Tensor(3200 * MIB))
    serve(huge(500 * MIB), 400)


def at_once(size, count=8):
    """Each holds its tensor until all have asked for theirs."""
    asked = threading.Barrier(count)

    def one(number):
        with leakblame.request(f"together-{number}", "embed"):
            held = []
            with contextlib.suppress(MemoryError):
                held.append(Tensor(size))  # planted: together
            asked.wait()
            held.clear()

    with ThreadPoolExecutor(count) as pool:
        list(pool.map(one, range(count)))


def full_by_concurrency():
    KEPT.append(Tensor(3000 * MIB))
    serve(lambda number: None, 100)
    at_once(100 * MIB)


def peaks():
    checkpoint = Tensor(400 * MIB)
    del checkpoint
    serve(huge(900 * MIB), 400)
    at_once(60 * MIB)
    serve(lambda number: None, 100)


def leak_after_one_failure():
    with contextlib.suppress(MemoryError):
        Tensor(5 * GIB)
    time.sleep(1)
    leak()


def on_cue():
    print("ready", flush=True)
    input()
    leak()
    print("done", flush=True)
    input()


WEIGHTS = Tensor(400 * MIB)
globals()[sys.argv[2]]()
if sys.argv[3:]:
    print(ctypes.c_long.in_dll(cache, sys.argv[3]).value)
