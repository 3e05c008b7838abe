"""Leaves a helper that waits for ever, prints its PID, and then ends as it is told to."""

import os
import signal
import sys
import time

helper = os.fork()
if not helper:
    os.close(1), os.close(2)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    time.sleep(600)
print(helper, flush=True)
time.sleep(0.5)
way = sys.argv[1]
os.kill(os.getpid(), signal.Signals[way]) if way.startswith("SIG") else sys.exit(int(way))
