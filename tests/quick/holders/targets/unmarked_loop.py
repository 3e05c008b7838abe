"""python unmarked_loop.py FOLDER [plain]: a library's worker calls a job until a heap walk has seen what is kept.

Nothing is marked, and the loop frees everything as it returns. With `plain`, the loop is the program's own.
"""

import collections
import glob
import sys
import time

import tracing

RECENT = collections.deque(maxlen=20)


def job():
    RECENT.append(bytes(50_000))


def jobs():
    began = time.monotonic()
    while time.monotonic() < began + 2.5 or not glob.glob(f"{sys.argv[1]}/processes/*.look*"):
        time.sleep(0.003)
        yield job


def main():
    if "plain" in sys.argv:
        spans = []
        for one in jobs():
            spans.append(tracing.run(one))  # planted: calls the library
    else:
        tracing.work(jobs())


main()
