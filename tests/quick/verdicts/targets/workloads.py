"""python workloads.py NAME REQUESTS: calls the function of that name once for each request."""

import collections
import functools
import gc
import mmap
import queue
import sys
import threading
import time
import tracemalloc

import leakblame

KEPT = []
STATE = {}


def once(name, make):
    if name not in STATE:
        STATE[name] = make()
    return STATE[name]


def work(number):
    return {str(at): [number, at * 1.5] for at in range(30)}


class Record:
    __slots__ = ("name", "previous")

    def __init__(self, name, previous):
        self.name, self.previous = name, previous


def small_objects(number):
    for at in range(20):
        STATE["last"] = Record(f"{number}-{at}" * 8, STATE.get("last"))  # planted: small objects


def two_kib(number):
    KEPT.append(b"x" * (2048 + number % 2))  # planted: two KiB


def growing_list(number):
    for _ in range(50):
        KEPT.append(None)  # planted: list


def through_native_code(number):
    def key(value):
        KEPT.append(b"x" * (100_000 + number % 2))  # planted: callback

    import ctypes

    compare = once("compare", lambda: ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p))
    search = once("search", lambda: ctypes.CDLL(None).bsearch)
    callback = once("callback", lambda: compare(lambda a, b: key(a) or 0))
    search(b"a", b"a", 1, 1, callback)  # planted: native call


def mappings(number):
    KEPT.append(mmap.mmap(-1, 64 << 10, mmap.MAP_PRIVATE))  # planted: mapping
    KEPT[-1].write(b"x" * (64 << 10))


def untouched_mappings(number):
    KEPT.append(mmap.mmap(-1, 1 << 20, mmap.MAP_PRIVATE))


def nothing(number):
    pass


def lazy_warm_up(number):
    once(number % 5 if number > 20 else 0, lambda: [bytearray(50_000) for _ in range(100)])


def fresh_attribute_names(number):
    """The cache's slot follows from the name's address. Each name gets a free one, so that it fills steadily."""
    taken, names = once("slots", lambda: bytearray(4096)), []
    while not names or taken[id(names[-1]) >> 3 & 4095]:
        names.append("app" + "end"[: 3 + number])
    taken[id(names[-1]) >> 3 & 4095] = True
    getattr(KEPT, names[-1])


def lost_names(number):
    import ctypes

    ctypes.pythonapi.Py_IncRef(ctypes.py_object("app" + "end"[: 3 + number]))  # planted: lost names


@functools.lru_cache(maxsize=300)
def cached(number):
    return bytearray(20_000)


def evicting_cache(number):
    cached(number)


def cache_that_stops(number):
    if len(KEPT) < 600:
        KEPT.append(bytearray(20_000))


def cache_still_filling(number):
    while len(KEPT) < 30 * number**0.5:
        KEPT.append(bytes(10_000))


def cyclic_garbage(number):
    cycle = [bytearray(20_000)]
    cycle.append(cycle)
    # Held for long enough to reach the oldest generation.
    once("held", lambda: collections.deque(maxlen=200)).append(cycle)
    if number % 50 == 0:
        gc.collect(1)


def freed_by_later_request(number):
    once("window", lambda: collections.deque(maxlen=100)).append(bytearray(30_000))


def freed_by_another_thread(number):
    def start():
        def drain():
            while True:
                time.sleep(0.02)
                while not waiting.empty():
                    waiting.get()

        waiting = queue.SimpleQueue()
        threading.Thread(target=drain, daemon=True).start()
        return waiting

    once("queue", start).put(bytearray(30_000))


def ctypes_buffers(number):
    import ctypes

    libc = once("libc", lambda: ctypes.CDLL("libc.so.6"))
    everywhere = once("everywhere", lambda: ctypes.CDLL(None))
    everywhere.malloc.restype = ctypes.c_void_p
    libc.free(ctypes.c_void_p(everywhere.malloc(30_000 + number)))


def background_leak():
    start = time.monotonic()
    while True:
        KEPT.append(bytearray(10_000))  # planted: background
        time.sleep(max(start + 0.005 * len(KEPT) - time.monotonic(), 0))  # steady on a busy machine too


def serve(handler, count):
    for number in range(count):
        with leakblame.request(f"req-{number}", handler.__name__):
            work(number)
            handler(number)
        if number % 8 == 0:
            time.sleep(0.001)


if __name__ == "__main__":
    flags = sys.argv[3:]
    if "weights" in flags:
        STATE["weights"] = [bytearray(b"w") * (5 << 20) for _ in range(100)]
    if "background" in flags:
        threading.Thread(target=background_leak, daemon=True).start()
    if "tracemalloc" in flags:
        tracemalloc.start()
    serve(globals()[sys.argv[1]], int(sys.argv[2]))
    if "tracemalloc" in flags:
        print(tracemalloc.get_traced_memory()[0])
        tracemalloc.stop()
    if "background" in flags:
        time.sleep(3)
    if "stay" in flags:
        print("served", flush=True)
        time.sleep(60)
