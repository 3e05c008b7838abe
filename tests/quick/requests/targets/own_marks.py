"""python own_marks.py CASE: a stand-in for a queue's worker, whose tasks mark their own work after some set-up.

The tasks come at so even a pace that only a row's origin tells the traffic from the clock.
"""

import os
import sys
import time

from _leakblame.tasks import Task
from leakblame import request

CASE, KEPT, BEGAN = sys.argv[1], [], time.monotonic()
for number in range(600):
    task = Task(f"job-{number}", "task")
    arguments = bytearray(50_000)
    if CASE == "in-set-up":
        KEPT.append(arguments)
    with request(f"step-{number}", "step"):
        time.sleep(0.001)
    task.end()
    del arguments
    time.sleep(max(BEGAN + number * 0.004 - time.monotonic(), 0))
os._exit(0)
