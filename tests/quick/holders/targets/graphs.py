"""python graphs.py SEED: each request leaves a random structure with one to three holders, beside healthy look-alikes.

It then prints "served" and reads paths, as JSON. It really lets go of each, and prints the bytes that the requests had
left and the bytes that were freed, both by malloc's own count.
"""

import array
import asyncio
import atexit
import collections
import ctypes
import gc
import json
import queue
import random
import sys
import threading
import types

from leakblame import request

REQUESTS = 600
plan = random.Random(int(sys.argv[1]))
LIBC = ctypes.CDLL(None)
LIBC.malloc.restype = ctypes.c_void_p
LIBC.mallinfo2.restype = type("Info", (ctypes.Structure,), {"_fields_": [("counts", ctypes.c_size_t * 10)]})


def in_use():
    gc.collect()
    counts = LIBC.mallinfo2().counts
    return counts[4] + counts[7]  # mapped alone, and in the heaps


class Node:
    def __init__(self, *children):
        self.children, self.settings = children, SHARED

    def finish(self):
        pass


class Slotted:
    __slots__ = ("first", "rest")

    def __init__(self, first, *rest):
        self.first, self.rest = first, list(rest)


class Native:
    """A block of malloc's, known only by its address."""

    def __init__(self, size):
        self.address = LIBC.malloc(size)
        ctypes.memset(self.address, 0, size)

    def __del__(self):
        LIBC.free(ctypes.c_void_p(self.address))


def ring(*children):
    first, second = Node(*children), Node()
    first.peer, second.peer = second, first
    return second


LEAVES = [
    bytes,
    bytearray,
    "x".__mul__,
    ctypes.create_string_buffer,
    lambda size: array.array("b", bytes(size)),
    Native,
]
BRANCHES = [
    *(Node, Slotted, ring),
    lambda *children: list(children),
    lambda *children: children,
    lambda *children: dict(enumerate(children)),
    lambda *children: collections.deque(children),
    lambda *children: lambda: children,
]


def shape(size, depth):
    """A function that makes structures of one random shape, with about this many bytes."""
    if not depth or size < 6000:
        leaf = plan.choice(LEAVES)
        return lambda: leaf(size)
    count, branch = plan.choice([1, 2, 3, 8]), plan.choice(BRANCHES)
    parts = [shape(size // count, plan.randrange(depth)) for _ in range(count)]
    return lambda: branch(*(part() for part in parts))


class Service:
    def __init__(self):
        self.history, self.by_name, self.jobs = [], collections.OrderedDict(), queue.Queue()
        self.by_user = {user: [] for user in range(3)}


SHARED = Node.__new__(Node)
SHARED.index = [bytes(5000) for _ in range(200)]
RECENT = collections.deque(maxlen=10)
KEPT, SEEN, service = [], set(), Service()
app = types.SimpleNamespace(state=types.SimpleNamespace(sessions={}), options={"log": {"lines": collections.deque()}})
LOOP, STOP = asyncio.new_event_loop(), threading.Event()


def waiter(item):
    STOP.wait()


async def sleeper(item):
    await asyncio.sleep(3600)


def in_a_task(number, item):
    LOOP.create_task(sleeper(item))
    LOOP.run_until_complete(asyncio.sleep(0))


HOLDERS = [
    lambda number, item: KEPT.append(item),
    lambda number, item: SEEN.add(item),
    lambda number, item: service.history.append((number, item)),
    lambda number, item: service.by_name.update({str(number): item}),
    lambda number, item: service.by_user[number % 3].append(item),
    lambda number, item: service.jobs.put(item),
    lambda number, item: app.state.sessions.update({number: item}),
    lambda number, item: app.options["log"]["lines"].append(item),
    lambda number, item: threading.Thread(target=waiter, args=(item,), daemon=True).start(),
    lambda number, item: atexit.register(item.finish),
    in_a_task,
]


def let_go(path):
    if path == "<threads running waiter>":
        STOP.set()
        for thread in threading.enumerate()[1:]:
            thread.join()
    elif path == "<task graphs.sleeper>":
        tasks = asyncio.all_tasks(LOOP)
        for task in tasks:
            task.cancel()
        LOOP.run_until_complete(asyncio.wait(tasks))
    elif path == "atexit":
        atexit._clear()
    elif path.endswith("[…][…]"):
        for inner in eval(path.removeprefix("graphs.").removesuffix("[…][…]")).values():
            inner.clear()
    elif path.startswith("graphs."):
        eval(path.removeprefix("graphs.").removesuffix("[…]")).clear()


def main():
    size = plan.randrange(300_000, 500_000)  # so that the default sampling measures the leak to about 5%
    whole, part, passing = shape(size // 2, plan.randrange(4)), shape(size // 2, plan.randrange(4)), shape(20_000, 2)
    first, *others = plan.sample(HOLDERS, plan.choice([1, 1, 2, 2, 3]))
    # Another holder has the whole item or a part of it, from every request or from some.
    others = [(other, plan.random() < 0.5, plan.choice([1, 1, 3])) for other in others]
    LOOP.set_exception_handler(lambda *_: None)  # tasks may be left waiting
    before = in_use()
    for number in range(REQUESTS):
        with request(f"req-{number}", "work"):
            RECENT.append(passing())
            item = Node(whole(), Node(part()))
            first(number, item)
            for other, has_all, every in others:
                if number % every == 0:
                    other(number, item if has_all else item.children[1])
            del item
    grown = in_use()
    print("served", flush=True)
    for path in json.loads(input()):
        let_go(path)
    print(grown - before, grown - in_use(), flush=True)


main()
