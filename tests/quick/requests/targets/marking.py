"""python marking.py FORM: marks requests by hand in that form. Every fourth leaks 5,000 bytes."""

import asyncio
import sys

import leakblame

KEPT = [None] * 400


def keep(number):
    if number % 4 == 0:
        KEPT[number] = bytes(5000 - sys.getsizeof(b""))


@leakblame.request(lambda number: f"req-{number}")
def decorated(number):
    keep(number)


@leakblame.request(lambda number: f"req-{number}")
def generator(number):
    yield
    keep(number)


@leakblame.request(lambda number: f"req-{number}")
async def coroutine(number):
    await asyncio.sleep(number % 7 / 1000)
    keep(number)


async def async_with(number):
    async with leakblame.request(f"req-{number}", "async_with"):
        await asyncio.sleep(number % 7 / 1000)
        keep(number)


async def main(form):
    for first in range(0, 400, 20):
        begun = [form(number) for number in range(first, first + 20)]
        if form is generator:
            list(zip(*begun)), [list(one) for one in begun]
        elif form is not decorated:
            await asyncio.gather(*begun)


asyncio.run(main(globals()[sys.argv[1]]))
