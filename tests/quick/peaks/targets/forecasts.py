"""python forecasts.py CASE: programs that use the library `forecasting`."""

import asyncio
import concurrent.futures
import contextvars
import gc
import sys
import time

import forecasting
import leakblame


def one_fit():
    time.sleep(1)
    forecasting.fit([])  # planted: fit
    time.sleep(2)


def chunks():
    time.sleep(1)
    parts = [bytearray(b"x") * (2 << 20) for _ in range(80)]
    time.sleep(0.1)
    del parts
    time.sleep(2)


def failures():
    def handler():
        body = bytearray(b"x") * (1 << 20)
        text = body.decode()
        raise ValueError(len(text))

    gc.set_threshold(10**5)
    for number in range(220):
        with leakblame.request(number, "POST /forecast"):
            forecasting.answer(handler)
            time.sleep(0.01)
        if number % 60 == 59:
            gc.collect()


def scratch_beside_garbage():
    gc.set_threshold(10**5)
    for number in range(220):
        with leakblame.request(number, "POST /forecast"):
            time.sleep(0.01)
        forecasting.solve((number == 100) * (200 << 20))
    gc.collect()


def timers():
    async def serve():
        for number in range(1500):
            with leakblame.request(number, "POST /forecast"):
                forecasting.watch(bytearray(20_000))
            await asyncio.sleep(0.001)

    asyncio.run(serve())


async def wait_with(body, seconds):
    await (asyncio.sleep(seconds) if seconds else asyncio.Future())


def on_a_global_loop(handle):
    async def serve():
        for number in range(1500):
            with leakblame.request(number, "POST /forecast"):
                handle(number)
            await asyncio.sleep(0.001)

    global loop
    loop = asyncio.new_event_loop()
    loop.run_until_complete(serve())


def timers_beside_a_task():
    """Two timers keep each request. One request's task is still under way, and is reached through them."""

    def handle(number):
        task = asyncio.create_task(wait_with(bytearray(100_000), None)) if number == 300 else None
        request = [bytearray(20_000), task]
        forecasting.watch(request)
        forecasting.expire(request)

    on_a_global_loop(handle)


def tasks_with_large_contexts():
    """The timers that the tasks wait on are the nearest way to nearly all of the memory."""
    upload = contextvars.ContextVar("upload")

    def handle(number):
        upload.set(bytearray(60_000))
        asyncio.create_task(wait_with(None, 600))  # noqa: RUF006

    on_a_global_loop(handle)


def loggers():
    for number in range(1000):
        with leakblame.request(number, "POST /forecast"):
            if number % 2:
                forecasting_worker.submit(forecasting.log_for, number).result()
            time.sleep(0.001)


def hangs():
    uploads, tasks = {}, []

    async def handle(number):
        with leakblame.request(number, "POST /forecast"):
            uploads[number] = bytearray(20_000)
            decoded = bytearray(30_000)
            await asyncio.sleep(600 if number % 2 else 0)
            del uploads[number], decoded

    async def serve():
        for number in range(1500):
            tasks.append(asyncio.create_task(handle(number)))
            tasks[:] = [task for task in tasks if not task.done()]
            await asyncio.sleep(0.001)

    asyncio.run(serve())


forecasting_worker = concurrent.futures.ThreadPoolExecutor(1)
globals()[sys.argv[1]]()
