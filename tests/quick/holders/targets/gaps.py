"""python gaps.py [at_once | wide]: each request leaks a block, and leaves a gap before it that no later one fits.

With `at_once`, the gaps are all made at one moment, and have nothing to do with the leak.
With `wide`, they are twice as large as what leaks.
"""

import sys
import time

from leakblame import request

REQUESTS = 1200
KEPT = []
FILLING = [bytearray(96_000) for _ in range(30)]  # so that start-up leaves no gap that would do
IS_AT_ONCE = "at_once" in sys.argv

for number in range(REQUESTS):
    with request(f"req-{number}", "work"):
        gap = bytearray(0 if IS_AT_ONCE else 96_000 + 16 * number)
        KEPT.append(bytearray(120_000))
        if "wide" in sys.argv:
            del KEPT[-1][50_000:]
        del gap
    if IS_AT_ONCE and number == 100:
        pins = [(bytearray(70_000), bytearray(600)) for _ in range(1500)]
        pins = [pin for _, pin in pins]
    time.sleep(0.003)
