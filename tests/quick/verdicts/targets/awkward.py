"""python awkward.py NAME [ARGUMENT]: leaks that share a line, begin late or never end, and their look-alikes."""

import asyncio
import atexit
import collections
import gc
import os
import signal
import socket
import sys
import threading
import time

from leakblame import request

REQUESTS = 4000
HELD, ALSO_HELD = [], []
WINDOW = collections.deque(maxlen=400)
IS_HEALTHY = "healthy" in sys.argv


def payload(size):
    return bytearray(size - 57)  # planted: payload


def serve(handler, labels=("POST /a",), count=REQUESTS, pause=0.001):
    for number in range(count):
        with request(f"req-{number}", labels[number % len(labels)]):
            handler(number)
        if number % 8 == 0:
            time.sleep(pause)


def among_evicted():
    def handler(number):
        WINDOW.append(payload(100_000))
        if number % 20 == 0 and not IS_HEALTHY:
            HELD.append(WINDOW[-1])

    serve(handler)


def among_flushed():
    def handler(number):
        ALSO_HELD.append(payload(100_000))
        if len(ALSO_HELD) == 460:
            HELD.extend([] if IS_HEALTHY else ALSO_HELD[::20])
            ALSO_HELD.clear()

    serve(handler)


def among_collected():
    def handler(number):
        cycle = {"data": payload(100_000)}
        cycle["itself"] = cycle
        if number % 20 == 0 and not IS_HEALTHY:
            HELD.append(cycle)
        if number % 450 == 0:
            gc.collect()

    serve(handler)


def cache_changes_route():
    cache = collections.deque(maxlen=1200)
    serve(lambda number: cache.append(payload(20_000)), ["POST /old"], 3000)
    serve(lambda number: cache.append(payload(20_000)), ["POST /new"], 1000)


def after_a_deploy():
    def handler(number):
        if number == 3000:
            print(time.time())
        if number >= 3000:
            HELD.append(payload(100_000))

    serve(handler)


def two_routes():
    serve(lambda number: HELD.append(payload((60_000, 6000)[number % 2])), ["POST /large", "POST /small"])


def tuples_in_one_route():
    def handler(number):
        if number % 2:
            HELD.append(payload(4000))
            return
        link = None
        for _ in range(200):
            link = (link, None)
        ALSO_HELD.append(link)

    serve(handler, ["POST /tuples", "POST /bytes"])


def waiting_for_ever():
    """One request in four. With `killed` they are in flight at the end, and otherwise asyncio cancels them."""

    async def one(number):
        with request(f"req-{number}", "POST /a"):
            data = payload(80_000)
            if number % 4 == 0:
                await asyncio.sleep(0.02 if IS_HEALTHY else 3600)
            del data

    async def main():
        for number in range(REQUESTS):
            WINDOW.append(asyncio.create_task(one(number)))
            await asyncio.sleep(0 if number % 8 else 0.002)
        if "killed" in sys.argv:
            os.kill(os.getpid(), signal.SIGKILL)

    asyncio.run(main())


def open_stream():
    with request("call-7", "WEBSOCKET /listen"):
        start = time.monotonic()
        for number in range(600):
            (WINDOW if IS_HEALTHY else HELD).append(payload(100_000))
            if len(WINDOW) > 50:
                WINDOW.popleft()
            time.sleep(max(start + number * 0.005 - time.monotonic(), 0))
        os.kill(os.getpid(), signal.SIGKILL)


def script():
    """No requests. Each step takes 4 ms of CPU, and from the middle on it waits ever longer for the machine."""
    atexit.register(HELD.clear)
    for number in range(600):
        (WINDOW if IS_HEALTHY else HELD).append(payload(100_000))
        if len(WINDOW) > 50:
            WINDOW.popleft()
        until = time.process_time() + 0.004
        while time.process_time() < until:
            pass
        time.sleep(max(number - 300, 0) * 0.00002)


def slow_to_free():
    """No requests. The last fifth of the run is a busy teardown, or an idle wait while a cache expires."""

    def work(seconds):
        until = time.monotonic() + seconds
        while time.monotonic() < until:
            pass

    began = time.monotonic()
    for _ in range(600):
        HELD.append(payload(100_000))
        work(0.005)
    each = (time.monotonic() - began) / 4 / 100
    while HELD:
        del HELD[:6]
        (time.sleep if IS_HEALTHY else work)(each)


def slow_to_exit():
    """No requests. All but the top of the heap is freed at once, and the exit takes a twelfth of the run."""
    began = time.monotonic()
    for _ in range(1000):
        HELD.append(bytearray(100_000))
        time.sleep(0.018)
    del HELD[:-1]
    time.sleep((time.monotonic() - began) / 11)


def replaced():
    """Each request copies one of eight strings into a longer one. The last request frees them all."""
    logs = [b""] * 8

    def handler(number):
        logs[number % 8] = logs[number % 8][-200_000 if IS_HEALTHY else 0 :] + bytes(50_000)  # planted: replaced
        if number == 399:
            logs.clear()

    serve(handler, count=400)


def descriptors():
    """With `listed` their numbers are kept as well, which is a small leak of memory."""
    numbers = HELD if "listed" in sys.argv else collections.deque(maxlen=151 if IS_HEALTHY else 0)

    def handler(number):
        with open(__file__, "rb"):
            if number % 4 == 0:
                numbers.append(socket.socket().detach())  # planted: descriptor
            if IS_HEALTHY and len(numbers) > 150:
                os.close(numbers.popleft())

    serve(handler, count=2400, pause=0.006)


def threads():
    def handler(number):
        done = threading.Event()
        brief = threading.Thread(target=done.wait)
        brief.start()
        if number % 4 == 0:
            threading.Thread(
                target=time.sleep, args=[0.01 if IS_HEALTHY else 60], daemon=True
            ).start()  # planted: thread
        done.set()
        brief.join()

    serve(handler, count=800, pause=0.02)


globals()[sys.argv[1]]()
