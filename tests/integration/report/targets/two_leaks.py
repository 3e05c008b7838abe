"""A large leak from the start, and a small one that begins halfway. The last request's ID is 80 wide characters."""

import sys
import time

import leakblame

LARGE, SMALL = [], []


def keep_large():
    LARGE.append(bytes(9000 - sys.getsizeof(b"")))


def keep_small():
    SMALL.append(bytes(3000 - sys.getsizeof(b"")))


for number in range(2401):
    with leakblame.request("漢" * 80 if number == 2400 else f"req-{number}", "rank" if number % 2 else "embed"):
        if not number % 2:
            keep_large()
        elif number > 1200:
            keep_small()
    time.sleep(0.0005)
