"""Two workers, each of which serves two routes. Every trace calls one route in each worker, at the same time."""

import asyncio
import multiprocessing
import sys

import leakblame
from _leakblame import asgi

KEPT, TRACES = [], 200
barrier = multiprocessing.Barrier(2)


def work(path):
    barrier.wait()
    if path == "/embed":
        KEPT.append(bytearray(30_000))
    barrier.wait()


async def app(scope, receive, send):
    work(scope["path"])
    await send({"type": "http.response.start", "status": 200})
    await send({"type": "http.response.body"})


async def serve(worker):
    for number in range(TRACES):
        path, trace = "/embed" if (number % 4 == 0) == worker else "/rerank", f"{number:032x}"
        if worker:  # it always begins its call second
            barrier.wait()
        if sys.argv[1] == "http":
            scope = {"type": "http", "method": "GET", "path": path}
            scope["headers"] = [(b"traceparent", f"00-{trace}-{worker:016x}-01".encode())]
            await asgi.serve_watching(waiting(worker), scope, None, lambda message: asyncio.sleep(0))
        else:
            with leakblame.request(trace, f"GET {path}"):
                let_the_other_begin(worker)
                work(path)


def let_the_other_begin(worker):
    if not worker:
        barrier.wait()


def waiting(worker):
    async def call(*arguments):
        let_the_other_begin(worker)
        await app(*arguments)

    return call


workers = [multiprocessing.get_context("fork").Process(target=lambda n=n: asyncio.run(serve(n))) for n in (0, 1)]
for one in workers:
    one.start()
for one in workers:
    one.join()
