"""python forecasts.py CASE: programs that use the library `forecasting`."""

import asyncio
import concurrent.futures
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


def timers():
    async def serve():
        for number in range(1500):
            with leakblame.request(number, "POST /forecast"):
                forecasting.watch(bytearray(20_000))
            await asyncio.sleep(0.001)

    asyncio.run(serve())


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
