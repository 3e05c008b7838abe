"""python preloading.py HOW: two forked workers serve from what their parent loaded.

`reading` reads PRODUCTS object by object, and `packed` the same as one bytes object. `collecting` only runs the garbage
collector, and `frozen` does so after gc.freeze(). No worker reads ARCHIVE. With `orphaned` the parent exits, and with
`replacing` the workers free what they inherited and then leak. With `held`, as a second argument, the parent grows
until it is given a line, and prints one when the workers have ended. With `turns` they serve one at a time, and every
tenth request holds 48 MiB.
"""

import fcntl
import gc
import os
import select
import sys
import time

import leakblame

HOW, TURNS, COUNT, REQUESTS = sys.argv[1], "turns" in sys.argv, 300_000, 200
PRODUCTS = [f"{number:0120}" for number in range(COUNT)]  # planted: products
ARCHIVE = [f"{number:0150}" for number in range(COUNT)]
KEPT, BLOCKS = [], [bytearray(1 << 20) for _ in range(64 * (HOW == "replacing"))]
if HOW == "packed":
    PRODUCTS = "".join(PRODUCTS).encode()
if HOW in ("collecting", "frozen"):
    PRODUCTS, ARCHIVE = [[number] * 12 for number in range(COUNT)], None  # planted: lists
    gc.collect()
if HOW == "frozen":
    gc.freeze()
while "held" in sys.argv and not select.select([sys.stdin], [], [], 0.05)[0]:
    KEPT.append(bytearray(20_000))


def handle(number):
    if HOW == "orphaned":
        return None
    if HOW == "replacing":
        return KEPT.append(bytearray(250_000)) if number else BLOCKS.clear()
    if HOW in ("collecting", "frozen"):
        return number == REQUESTS // 4 and gc.collect() and None, bytes(100_000)
    return sum(1 for _ in PRODUCTS[number * COUNT // REQUESTS : (number + 1) * COUNT // REQUESTS])


def work():
    for number in range(REQUESTS):
        with open(sys.argv[0]) as turn:
            if TURNS:
                fcntl.flock(turn, fcntl.LOCK_EX)
            with leakblame.request(f"{os.getpid()}-{number}", "GET /product"):
                handle(number)
                b"x" * ((48 << 20) * (TURNS and number % 10 == 9))
        time.sleep(0.02)
    time.sleep(1)
    os._exit(0)


for worker in [os.fork() or work() for _ in range(2)]:
    time.sleep(0.7) if HOW == "orphaned" else os.waitpid(worker, 0)
print("served", flush=True)
