"""python rising.py CASE [fixed]: memory that rises with the requests, where no block is leaked by its line.
`fixed` applies the report's advice."""

import collections
import ctypes
import functools
import gc
import mmap
import multiprocessing
import os
import signal
import subprocess
import sys
import time

import leakblame

IS_FIXED, MIB = "fixed" in sys.argv, 1 << 20
KEPT, SMALL = [], []


def serve(handle, count, seconds=4):
    """Every other request is to an innocent route."""
    for number in range(2 * count):
        with leakblame.request(f"r{number}", "GET /health" if number % 2 else "POST /work"):
            number % 2 or handle(number // 2)
        time.sleep(seconds / count / 2)
    time.sleep(0.3)


def wait_with_a_model():
    KEPT.append(b"m" * (2 * MIB))
    time.sleep(120)


def processes():
    def handle(number):
        worker = multiprocessing.get_context("fork").Process(target=wait_with_a_model, daemon=True)
        worker.start()  # planted: fork
        if IS_FIXED:
            worker.terminate()
            worker.join()

    serve(handle, 30)


def programs():
    def handle(number):
        subprocess.run(["true"])
        KEPT.append(subprocess.Popen(["sleep", "120"]))  # planted: program

    serve(handle, 40)
    for child in KEPT:
        child.terminate()


def brief_processes():
    def handle(number):
        KEPT.append(subprocess.Popen(["sleep", "1"]))
        KEPT[:] = [child for child in KEPT if child.poll() is None]

    serve(handle, 60)


def files():
    def handle(number):
        with open("memory/scratch", "wb") as scratch:
            scratch.write(bytes(1000))
        os.remove("memory/scratch")
        with open(f"memory/private-{number}.png", "wb") as file:  # planted: file
            file.write(bytes(MIB // 2))
        if IS_FIXED:
            os.remove(file.name)

    serve(handle, 100)


def same_files():
    def handle(number):
        with open(f"memory/slot-{number % 4}", "wb") as file:
            file.write(bytes(100_000))
        for _ in range(10):
            open("memory/heartbeat", "w").close()

    serve(handle, 400)


class Job:
    def __init__(self):
        self.itself, self.buffer = self, bytearray(100_000)


def no_full_collection():
    recent = collections.deque(maxlen=20)
    gc.set_threshold(700, 10, 10 if IS_FIXED else 10**9)

    def handle(number):
        recent.append(Job())
        return [[] for _ in range(1000)]

    serve(handle, 600)


def frozen():
    gc.freeze()

    def handle(number):
        Job()
        IS_FIXED or gc.freeze()

    serve(handle, 600)


def huge_cache():
    serve(functools.lru_cache(1000 if IS_FIXED else 10**9)(lambda number: bytearray(50_000)), 800)


def cache_and_leak():
    def handle(number):
        if number < 200:
            KEPT.append(bytearray(400_000))  # planted: cache
        SMALL.append(bytearray(20_000))  # planted: small

    serve(handle, 800)


def pinning_cache():
    """Its entries are made between buffers that are freed later."""
    waiting = []

    def handle(number):
        if number < 300:
            waiting.append([bytearray(100_000) for _ in range(3)])
            IS_FIXED or KEPT.append(bytearray(60_000))  # planted: pinning
        else:
            waiting.clear()

    serve(handle, 900)


def queue():
    serve(lambda number: KEPT.append(bytes(2000)), 4000, 2)
    KEPT.clear()
    time.sleep(2)
    os.kill(os.getppid(), signal.SIGTERM)
    time.sleep(60)


def mapped_file():
    with open("vectors.bin", "wb") as file:
        for _ in range(96):
            file.write(b"v" * MIB)
    with open("vectors.bin", "rb") as file:
        KEPT.append(mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ))

        def handle(number):
            if IS_FIXED:
                KEPT[0] = mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)
            return KEPT[0][number * MIB : (number + 1) * MIB : 4096]

        serve(handle, 96)
    os.remove("vectors.bin")


def own_allocator():
    library = ctypes.CDLL(os.environ["LIBRARY"])
    serve(lambda number: library.predict(IS_FIXED), 400)  # planted: library


globals()[sys.argv[1]]()
