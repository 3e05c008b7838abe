"""python forecasts.py CASE: programs that use the library `forecasting`."""

import asyncio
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


globals()[sys.argv[1]]()
