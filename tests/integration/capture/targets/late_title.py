"""Takes a new name with an empty command line, as in the middle of an exec. A line of input gives it a title."""

import ctypes
import sys
from pathlib import Path

start, end = map(int, Path("/proc/self/stat").read_text().split()[47:49])
ctypes.memset(start, 0, end - start)
Path("/proc/self/comm").write_text("late")
sys.stdin.readline()
ctypes.memmove(start, b"late: worker", 12)
sys.stdin.read()
