"""Told to go on, it allocates within one native call, which holds the GIL and ends in a kill."""

import itertools
import os
import signal

KEPT = []
work = itertools.chain(
    map(os.read, [0], [1]), map(bytes, [2 << 20] * 100), map(os.kill, [os.getpid()], [signal.SIGKILL])
)
os.write(1, b".")
KEPT.extend(work)
