"""Prints by how many blocks Python's heap grows over steps of every size. Free lists count, as they do for the shim."""

import gc
import sys

import leakblame
from _leakblame.batches import Step

gc.disable()
before = sys.getallocatedblocks()
for number in range(6000):
    with leakblame.batch(range(number % 19)), Step(map(str, range(number % 19))):
        pass
print(sys.getallocatedblocks() - before)
