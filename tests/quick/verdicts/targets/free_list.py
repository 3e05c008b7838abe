"""python free_list.py dropped|kept REQUESTS: each request makes a tuple, and leaves its address in native memory.

A tuple that is made from a generator is resized, so it never comes from CPython's free list, but it does go there.
"""

import atexit
import ctypes
import os
import sys
import time

import leakblame

STALE, KEPT = (ctypes.c_void_p * 100)(), [None] * int(sys.argv[2])

for number in range(len(KEPT)):
    with leakblame.request(f"req-{number}", "letters"):
        letters = tuple(letter for letter in "abcdefghijklmno")  # planted: letters
        STALE[0] = id(letters) - 16  # where its block starts
        if sys.argv[1] == "kept":
            KEPT[number] = letters
        del letters
    time.sleep(1.5 / len(KEPT))
atexit._run_exitfuncs()  # the last heap walk
os._exit(0)  # with no full collection, which would empty the free list
