"""Frees nearly all of 2 million small objects. With `pinned`, one in every 500 stays and pins its arena."""

import os
import sys
import time

if "forked" in sys.argv and os.fork():
    sys.exit(os.wait()[1])
objects = [str(number) * 8 for number in range(2_000_000)]
pins = objects[::500] if "pinned" in sys.argv else []
del objects
time.sleep(2)
