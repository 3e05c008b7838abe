"""python locking.py FILE: locks and closes the file again and again, and fails if a lock outlives its descriptor."""

import fcntl
import os
import sys

for _ in range(200_000):
    descriptor = os.open(sys.argv[1], os.O_RDWR | os.O_CREAT)
    fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    os.close(descriptor)
