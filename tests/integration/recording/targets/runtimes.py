"""python runtimes.py NAME: serves 1,200 requests that way. Every other one keeps 10,000 bytes."""

import sys
import threading

import leakblame

KEPT = []


def serve(number, pause=lambda: None):
    with leakblame.request(f"req-{number}", "even" if number % 2 == 0 else "odd"):
        pause()
        if number % 2 == 0:
            KEPT.append(bytearray(10_000))  # planted: runtimes
        pause()


def green_threads():
    from gevent import monkey, pool, sleep

    monkey.patch_all()
    greenlets = pool.Pool(20)
    for number in range(1200):
        greenlets.spawn(serve, number, lambda: sleep(0.001))
    greenlets.join()


def libuv():
    import asyncio

    import uvloop

    async def client(first):
        for number in range(first, 1200, 3):
            await asyncio.to_thread(serve, number)

    async def main():
        await asyncio.gather(*map(client, range(3)))

    uvloop.run(main())


def recursion():
    def descend(depth, number):
        return descend(depth - 1, number) if depth else serve(number)

    sys.setrecursionlimit(11_000)
    for number in range(1200):
        descend(10_000, number)


def threads(beside=lambda: None):
    running = [threading.Thread(target=beside) for _ in range(2)]
    running += [threading.Thread(target=lambda at=at: list(map(serve, range(at, 1200, 3)))) for at in range(3)]
    for thread in running:
        thread.start()
    for thread in running:
        thread.join()


def interpreters():
    from concurrent import interpreters

    def with_its_own_gil():
        for _ in range(5):
            other = interpreters.create()
            other.exec("for _ in range(20): [str(at) * 9 for at in range(5000)]")
            other.close()

    threads(with_its_own_gil)


globals()[sys.argv[1]]()
print("survived")
