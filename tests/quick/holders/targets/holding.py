"""python holding.py NAME...: each request leaves 100 kB in each place named. The marks are where those are defined."""

import asyncio
import collections
import ctypes
import functools
import gc
import logging
import logging.handlers
import mmap
import os
import queue
import signal
import struct
import sys
import threading
import time
import weakref

from leakblame import request

REQUESTS = int(os.environ.get("REQUESTS", "600"))
SECRET = "".join(reversed(os.environ.get("TERCES", "yek")))
KEPT = []  # planted: in_a_list
BY_KEY, BY_USER = {}, collections.defaultdict(list)  # planted: in_a_dict
ALSO_KEPT, ERRORS, ADDRESSES, MAPPINGS, TABLE = [], [], [], [], []
WAITING = queue.Queue()
WATCHED = weakref.WeakSet()
RECENT = collections.deque(maxlen=10_000)
RECENT_BY_USER = collections.defaultdict(lambda: collections.deque(maxlen=1000))
LOCAL = threading.local()
SHARED_ERROR = ValueError()
LIBC = ctypes.CDLL(None)
LIBC.malloc.restype = ctypes.c_void_p


def payload(size=100_000):
    return bytearray(size - 57)  # planted: payload


class Box:
    def __init__(self):
        self.data = payload()


class Registry:
    entries = []  # noqa: RUF012  # planted: in_a_class


class Slotted:
    __slots__ = ("rows",)

    def __init__(self):
        self.rows = []  # planted: in_a_slot


class State:
    def __init__(self):
        vars(self)["_state"] = {}

    def __getattr__(self, name):
        return self._state[name]

    def __setattr__(self, name, value):
        self._state[name] = value


class Service:
    def __init__(self):
        self.samples = []  # planted: in_an_instance
        self.result = None
        self.slotted, self.state, self.newest = Slotted(), State(), None
        self.log = bytearray()  # planted: in_one_buffer


service = Service()
service.state.history = []  # planted: in_a_state


def in_a_list(number):
    KEPT.append((number, payload()))


def in_a_dict(number):
    BY_KEY[f"{SECRET}-{number}"] = {sys.intern(SECRET): payload(), "__name__": SECRET, "__builtins__": 1}


def in_attributes_named_by_data(number):
    setattr(service.state, f"{SECRET}_{number}", payload())
    setattr(service, f"{SECRET}_{number}", payload())
    setattr(Registry, f"{SECRET}_{number}", payload())


def in_a_list_for_each_user(number):
    BY_USER[f"{SECRET}-{number % 5}"].append(payload())


def in_a_class(number):
    Registry.entries.append(payload())


def in_an_instance(number):
    box = Box()
    WATCHED.add(box)
    service.samples.append([[[box]]])
    service.last = box


def in_a_slot(number):
    service.slotted.rows.append(payload())


def in_a_state(number):
    service.state.history.append(payload())


def in_one_buffer(number):
    service.log += bytes(100_000)


def in_a_table(number):
    TABLE.extend([None] * 12_500)


def make_handler():
    seen = []  # planted: in_a_closure

    def handler(number):
        seen.append(payload())

    return handler


in_a_closure = make_handler()


def in_a_default(number, other=(), seen=[]):  # noqa: B006  # planted: in_a_default
    seen.append(payload())


@functools.cache
def in_a_cache(number):  # planted: in_a_cache
    return payload()


@functools.lru_cache(maxsize=10_000)
def in_a_limited_cache(number):
    return payload()


@functools.lru_cache(maxsize=REQUESTS)
def in_a_cache_that_just_fills(number):
    return payload(1000)


@functools.lru_cache(maxsize=128)
def history_of(user):
    return []


def in_the_items_of_a_limited_cache(number):
    history_of(number % 100).append(payload())


def in_a_limited_deque(number):
    RECENT.append(payload())


class Batcher:
    def __init__(self, limit):
        self.max_size, self.items = limit, []


class Recent(Batcher):
    def __len__(self):
        return len(self.items)


class RecentByKey(collections.OrderedDict):
    def __init__(self):
        self._capacity = 10_000


FILLING, OVERFLOWING, ENDLESS, FEW = Recent(10_000), Recent(20), Recent(sys.maxsize), Recent(10_000)
BATCHER, FILLING_BY_KEY = Batcher(10_000), RecentByKey()


def under_a_stated_limit(number):
    FILLING.items.append(payload())


def under_its_own_stated_limit(number):
    FILLING_BY_KEY[number] = payload()


def past_a_stated_limit(number):
    OVERFLOWING.items.append(payload())


def under_an_endless_limit(number):
    ENDLESS.items.append(payload())


def beside_a_limit_on_something_else(number):
    BATCHER.items.append(payload())


def in_growing_items_under_a_stated_limit(number):
    if number % 10 == 0:
        FEW.items.append([])
    FEW.items[number % len(FEW)].append(payload())


def in_turn(number, *places):
    if number % 15 == 0:
        places[number // 15 % len(places)](payload())


def in_a_cycle(data):
    cycle = [data]
    cycle.append(cycle)


def in_several_harmless_places(number):
    in_turn(number, RECENT.append, in_a_cycle, FILLING.items.append, in_a_cycle)


def in_a_list_and_harmless_places(number):
    in_turn(number, KEPT.append, FILLING.items.append, KEPT.append, in_a_cycle)


def in_a_limited_deque_and_further_off(number):
    RECENT.append(payload())
    service.slotted.rows.append(RECENT[-1])


def in_a_limited_deque_with_a_missed_decref(number):
    RECENT.append(payload())
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(RECENT[-1]))


def in_a_limited_deque_for_each_user(number):
    RECENT_BY_USER[number // 20 - number % 8].append(payload())


@functools.lru_cache(maxsize=128)
def buffer_of(user):
    return bytearray()


def in_one_buffer_of_a_limited_cache(number):
    buffer_of(0).extend(bytes(100_000))


def in_a_table_of_pointers(number):
    if not TABLE:
        TABLE.append(__import__("cffi").FFI().new("uintptr_t[]", REQUESTS))
    TABLE[0][number] = LIBC.malloc(100_000)


def in_frozen_cycles(number):
    box = Box()
    box.itself = box
    gc.freeze()
    if number % 50 == 0:
        gc.collect()


def in_a_queue(number):
    WAITING.put(payload())


def in_a_thread_local(number):
    vars(LOCAL).setdefault("scratch", [])
    LOCAL.scratch.append(payload())


def in_a_linked_list(number):
    box = Box()
    box.older, service.newest = service.newest, box


def fail(error):
    body = payload()
    raise error or ValueError(len(body))


def in_saved_exceptions(number):
    try:
        fail(None)
    except ValueError as error:
        ERRORS.append(error.with_traceback(None) if "fixed" in sys.argv else error)


def in_one_exception(number):
    try:
        fail(None if "fixed" in sys.argv else SHARED_ERROR)
    except ValueError:
        return


def in_log_records(number):
    try:
        fail(None)
    except ValueError:
        logging.getLogger("model").exception("failed")


def in_two_lists_from_one_line(number):
    (KEPT, ALSO_KEPT)[number % 2].append(payload())


def in_one_list_from_many_lines(number):
    KEPT.append(bytes(40_000))
    KEPT.append("x" * (40_000 + number))
    KEPT.append(bytearray(20_000))


def as_an_address(number):
    ADDRESSES.append(LIBC.malloc(100_000))


def in_mappings(number):
    MAPPINGS.append(mmap.mmap(-1, 102_400))
    MAPPINGS[-1].write(bytes(102_400))


def without_a_free(number):
    LIBC.malloc(100_000)


def without_a_decref(number):
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(payload()))


def behind_a_missed_decref(number):
    box = Box.__new__(Box)  # planted: lost
    box.data = payload()
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(box))


def in_cycles(number):
    box = Box()
    box.itself = box


def _kept_or_garbage(number, is_kept):
    box = Box()
    box.itself = box
    if is_kept:
        KEPT.append(box)
    if number == REQUESTS // 5:
        gc.collect()


def in_cycles_after_a_warm_up(number):
    _kept_or_garbage(number, number < REQUESTS // 5)


def in_cycles_and_a_list(number):
    _kept_or_garbage(number, number % 3 == 0)


STALE = (ctypes.c_void_p * REQUESTS)()


def in_cycles_with_stale_pointers(number):
    box = Box()
    box.itself = box
    STALE[number] = ctypes.addressof(ctypes.c_char.from_buffer(box.data))


def in_cycles_of_which_the_newest_is_kept(number):
    if number % 6 == 0:
        service.result = [payload(40_000) for _ in range(60)]
        service.result.append(service.result)


PREFETCHED = collections.deque(maxlen=REQUESTS // 6)


def in_cycles_after_a_wait(number):
    """Many are waiting when the only full collection comes, and so outlive it."""
    PREFETCHED.append(box := Box())
    box.itself = box
    if number == REQUESTS // 3:
        gc.collect()


JOBS = queue.SimpleQueue()


def worker():
    done = []  # planted: in_a_thread
    while True:
        done.append(JOBS.get())


def in_a_thread(number):
    JOBS.put(payload())


async def batcher():
    pending = []  # planted: in_a_task
    while len(pending) < REQUESTS:
        while not TASK_JOBS.empty():
            pending.append(TASK_JOBS.get())
        await asyncio.sleep(0.001)
    # A task that a heap walk catches running is named as its thread, so the last walk must find this one waiting.
    asyncio.get_running_loop().call_soon(TASK_IS_WAITING.set)
    await asyncio.sleep(3600)


async def run_batcher():
    await asyncio.create_task(batcher())


TASK_JOBS, TASK_IS_WAITING = queue.SimpleQueue(), threading.Event()


def in_a_task(number):
    TASK_JOBS.put(payload())


LOOP = asyncio.new_event_loop()


async def waits(data):
    await asyncio.sleep(3600)


def in_waiting_tasks(number):
    asyncio.run_coroutine_threadsafe(waits(payload()), LOOP)


def kill_for_a_clone():
    """A seccomp filter: load the call's number, and kill the process if it is clone's on x86-64."""
    steps = [(0x20, 0, 0, 0), (0x15, 0, 1, 56), (0x06, 0, 0, 0x8000_0000), (0x06, 0, 0, 0x7FFF_0000)]
    program = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    assert not LIBC.prctl(38, 1, 0, 0, 0)
    assert not LIBC.prctl(22, 2, struct.pack("HP", len(steps), ctypes.addressof(program)), 0, 0)


def prepare(names):
    logging.getLogger("model").addHandler(logging.handlers.MemoryHandler(10**9, flushLevel=100))
    if "in_a_thread" in names:
        threading.Thread(target=worker, daemon=True).start()
    if "in_a_task" in names:
        threading.Thread(target=lambda: asyncio.run(run_batcher()), daemon=True).start()
    if "in_waiting_tasks" in names:
        threading.Thread(target=LOOP.run_forever, daemon=True).start()
    if "no_clone" in names:
        kill_for_a_clone()
    if "frozen" in names:
        gc.freeze()
    if "collector_off" in names:
        gc.disable()
    if "collector_slow" in names:
        gc.set_threshold(10**6)


def main(names):
    prepare(names)
    own = Service()
    own.itself = own
    if "attached" in names:
        print("ready", flush=True)
        sys.stdin.readline()
        while not getattr(sys.modules.get("_leakblame"), "is_started", False):
            time.sleep(0.01)
    handlers = [globals()[name] for name in names if name in globals()]
    for number in range(REQUESTS):
        for handler, name in zip(handlers, names):
            with request(f"req-{number}", name):
                handler(number)
        if "in_a_cycle_of_main" in names:
            with request(f"req-{number}", "in_a_cycle_of_main"):
                own.samples.append(payload())
        time.sleep(float(os.environ.get("PAUSE", "0.001")))
    if "in_a_task" in names:
        TASK_IS_WAITING.wait()
    time.sleep(0.05)
    if "wait" in names:
        print("served", flush=True)
        sys.stdin.read()
    if "killed" in names:
        os.kill(os.getpid(), signal.SIGKILL)


if __name__ == "__main__":
    main(sys.argv[1:])
