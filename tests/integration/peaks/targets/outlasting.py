"""Has a peak of small blocks, and a child with a higher one. Then it churns until the recorder has compacted its logs
and folded other children."""

import collections
import os
import time
from pathlib import Path

import leakblame

CAPTURE = Path(os.environ["LEAKBLAME_CAPTURE"].rpartition(":")[2])


def spike(id, size):
    with leakblame.request(id, "POST /classify"):
        held = [bytes(4000) for _ in range(size // 4040)]  # planted: spike
        del held


def in_a_child(id, size):
    if not (pid := os.fork()):
        spike(id, size)
        os._exit(0)
    os.waitpid(pid, 0)


spike("first", 4040)
in_a_child("before", 4040)
in_a_child("in-a-child", 96 << 20)
spike("in-the-server", 64 << 20)
recent, number = collections.deque(maxlen=1000), 0
while not (number > 40_000 and (CAPTURE / "folded.json").exists() and list(CAPTURE.glob("processes/*.old"))):
    with leakblame.request(f"req-{(number := number + 1)}", "GET /recent"):
        recent.append(bytes(16_000))
    if number % 200 == 0:
        in_a_child(f"child-{number}", 4040)
        time.sleep(0.01)
