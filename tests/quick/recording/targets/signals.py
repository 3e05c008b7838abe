"""Counts the signals that it gets, shuts down in its own time, and exits with status 7."""

import signal
import sys
import time

received = []
for number in (signal.SIGINT, signal.SIGTERM):
    signal.signal(number, lambda number, frame: received.append(signal.Signals(number).name))
print("ready", flush=True)
while not received:
    time.sleep(0.01)
time.sleep(0.5)
print(*received)
sys.exit(7)
