"""python passing_faults.py FAULT CAPTURE [leak]: a server whose cache fills during a fault, and turns over after it.

With `leak` it also keeps 10,000 bytes a request. It prints its slowest request's time off the processor.
"""

import collections
import contextlib
import os
import resource
import signal
import struct
import sys
import time

import leakblame

capture, KEPT = sys.argv[2], []
CACHE = collections.deque(maxlen=6000)
(OWN_FILE,) = (entry.path for entry in os.scandir(f"{capture}/processes") if entry.name.startswith(f"{os.getpid()}-"))
HEADER, SCHEDULE = os.open(OWN_FILE, os.O_RDONLY), os.open("/proc/thread-self/schedstat", os.O_RDONLY)


@contextlib.contextmanager
def disk_full():
    path = os.path.join(capture, "../filler")
    with contextlib.suppress(OSError), open(path, "wb", buffering=0) as filler:
        while True:
            filler.write(bytes(4096))
    yield
    os.unlink(path)


@contextlib.contextmanager
def descriptors_exhausted():
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (3, limits[1]))
    yield
    resource.setrlimit(resource.RLIMIT_NOFILE, limits)


@contextlib.contextmanager
def recorder_paused():
    recorder = os.getppid()
    os.kill(recorder, signal.SIGSTOP)
    os.setresuid(65534, 65534, 0)
    yield
    os.seteuid(0)
    os.kill(recorder, signal.SIGCONT)
    os.setuid(65534)


def is_in_a_gap():
    return struct.unpack("<Q", os.pread(HEADER, 8, 112))[0]


def asleep():
    """Seconds so far that it neither ran nor waited for a processor."""
    before, (running, waiting, _) = time.monotonic(), os.pread(SCHEDULE, 99, 0).split()
    return before - (int(running) + int(waiting)) / 1e9


def serve(count, cached):
    global served, longest_stall
    for _ in range(count):
        served, before = served + 1, asleep()
        with leakblame.request(f"req-{served}", "serve"):
            if cached:
                CACHE.append(bytes(2000 + served % 2))
            KEPT.append(bytes(10_000 + served % 2) if "leak" in sys.argv else None)  # planted: passing
            if "leak" not in sys.argv:
                KEPT.clear()
            collections.deque(map(bytes, [600] * 3))
        longest_stall = max(longest_stall, asleep() - before)
        if served % 10 == 0:
            time.sleep(0.004)


signal.alarm(200)
served = longest_stall = 0
serve(1000, cached=False)
with globals()[sys.argv[1]]():
    while not is_in_a_gap():
        serve(10, cached=True)
    serve(6000, cached=True)
while is_in_a_gap():
    serve(10, cached=False)
serve(5500, cached=True)
print(longest_stall)
