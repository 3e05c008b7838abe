"""python slow_to_measure.py BYTES: each request holds that much, for about as long as a snapshot takes."""

import mmap
import sys
import time

import leakblame

SIZE = int(sys.argv[1])
# These lie above the blocks, so the recorder reads them later. Their flags alternate, or the kernel would merge them.
KEPT = [mmap.mmap(-1, mmap.PAGESIZE, mmap.MAP_PRIVATE, prot=1 + 2 * (at % 2)) for at in range(4000)]
for number in range(32):
    with leakblame.request(f"image-{number}", "POST /image"):
        held = b"x" * SIZE
        time.sleep(0.03)
        del held
    time.sleep(0.02)
