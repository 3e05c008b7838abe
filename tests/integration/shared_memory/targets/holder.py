"""python holder.py open|map PATH: holds the file by a descriptor alone, or by a mapping alone, until stdin closes."""

import ctypes
import os
import sys

fd = os.open(sys.argv[2], os.O_RDONLY)
if sys.argv[1] == "map":
    ctypes.CDLL(None).mmap(None, 4096, 1, 1, fd, 0)
    os.close(fd)
print("holding", flush=True)
sys.stdin.read()
