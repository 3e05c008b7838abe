"""python serve.py leak|cache|healthy"""

import sys
import time

import leakblame
import torch

MIB = 1 << 20
for number in range(400):
    with leakblame.request(f"req-{number}", "generate" if number % 2 else "embed"):
        if number >= 10:
            torch._C.used = torch._C.used or 500 * MIB
            torch._C.used += MIB * (sys.argv[1] == "leak" and number % 2)
            torch._C.reserved = torch._C.used + 20 * MIB + 2 * MIB * min(number, 300) * (sys.argv[1] == "cache")
        time.sleep(0.003)
