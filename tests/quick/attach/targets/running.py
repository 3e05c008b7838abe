"""python running.py: a server with nothing of ours in it. For each line `NAME COUNT` it calls that function."""

import collections
import ctypes
import gc
import mmap
import os
import sys
import time

KEPT, BATCH = [], []
WEIGHTS = [bytearray(b"w") * (1 << 20) for _ in range(60)]
CACHE = collections.deque((bytearray(b"c") * 20_000 for _ in range(3000)), maxlen=3000)


def leak(number):
    KEPT.append([str(number).ljust(400) for _ in range(40)])  # planted: running


def swing(number):
    """A batch's buffer comes and goes. It is there after one call, and gone after 1,000."""
    if number % 100 == 0:
        BATCH[:] = [bytearray(b"b") * (96 << 20)]
    if number % 100 == 50:
        BATCH.clear()


def leak_and_swing(number):
    swing(number)
    KEPT.append(bytearray(b"k") * 30_000)  # planted: beside a swing


def turn_over(number):
    CACHE.append(bytearray(b"c") * 20_000)


def cycle(number):
    gc.set_threshold(10**6)
    box = [bytearray(b"g") * 100_000]
    box.append(box)


def drop_weights(number):
    del WEIGHTS[:1]


def late_library(number):
    import zlib

    KEPT.append(zlib.compressobj(1, 8, 9, 1))  # planted: late
    KEPT[-1].compress(bytes(1000))


def shared(number):
    fd = os.memfd_create("planted")
    os.ftruncate(fd, 65536)
    KEPT.append(mmap.mmap(fd, 65536))
    KEPT[-1].write(bytes(65536))
    os.close(fd)


if "undumpable" in sys.argv:
    ctypes.CDLL(None).prctl(4, 0)
print(os.getpid(), flush=True)
for line in sys.stdin:
    name, count = line.split()
    start = time.monotonic()
    for number in range(int(count)):
        globals()[name](number)
        time.sleep(max(start + 3 * (number + 1) / int(count) - time.monotonic(), 0))  # steady on a busy machine too
    print("done", flush=True)
