"""python faults.py FAULT CAPTURE [leak]: a server with a cache that turns over, and that fault half-way through."""

import collections
import contextlib
import os
import resource
import shutil
import signal
import sys
import time

import leakblame

capture, HELD, KEPT = sys.argv[2], [], []
CACHE = collections.deque(maxlen=300)


def disk_full():
    with contextlib.suppress(OSError), open(os.path.join(capture, "../filler"), "wb", buffering=0) as filler:
        while True:
            filler.write(bytes(4096))


def deleted():
    shutil.rmtree(capture)


def descriptors_closed():
    os.closerange(3, 10_000)


def descriptors_exhausted():
    resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
    with contextlib.suppress(OSError):
        while True:
            HELD.append(os.dup(0))


def privileges_dropped():
    os.setuid(65534)


def read_only():
    """To the recorder too, which is not root's equal in the test."""
    for entry in os.scandir(f"{capture}/processes"):
        os.chmod(entry, 0o400)


def address_space():
    for _ in range(200):  # room inside the heap, for the server's own needs
        HELD.append([bytearray(100_000), bytes(600), [float(at) for at in range(200)], bytes(600)])
    for entry in HELD:
        del entry[::2]
    with open("/proc/self/statm") as file:
        size = int(file.read().split()[0]) * 4096
    resource.setrlimit(resource.RLIMIT_AS, (size // 2, size // 2))


def file_size():
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
    resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))


def recorder_killed():
    os.kill(os.getppid(), signal.SIGKILL)


def too_many_in_flight():
    HELD.extend(leakblame.request(f"open-{number}", f"label-{number}") for number in range(70_000))
    for request in HELD:
        request.__enter__()
    while HELD:
        HELD.pop().__exit__(None, None, None)


def nothing():
    pass


for number in range(15_000):
    if number == 3000:
        globals()[sys.argv[1]]()
    with leakblame.request(f"req-{number}", "serve"):
        CACHE.append([bytes(600 + number % 2) for _ in range(3)])
        if "leak" in sys.argv:
            KEPT.append(bytes(1000 + number % 2))  # planted: faults
    if number % 20 == 0:
        time.sleep(0.001)
print("survived")
