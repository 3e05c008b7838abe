"""python supervisor.py FATE [replace]: one of two workers meets that fate in mid-request while the other serves on."""

import ctypes
import os
import signal
import sys
import time

import leakblame

FATE = sys.argv[1]
ARRIVED, ARRIVING = os.pipe()


def wait_for_a_reply_that_never_comes():
    time.sleep(60)  # planted: stuck


def worker(doomed):
    weights = bytearray(b"w") * (20 << 20)
    for number in range(1000 if FATE == "stuck" else 150):
        with leakblame.request(f"{'doomed' if doomed else 'req'}-{number}", "model"):
            time.sleep(0.01)
            if doomed and number == 50:
                if FATE == "segfault":
                    ctypes.string_at(0)
                elif FATE == "stuck":
                    wait_for_a_reply_that_never_comes()
                elif FATE == "crash":
                    os._exit(3)
                elif FATE != "recycled":
                    os.write(ARRIVING, b"!")
                    time.sleep(60)
        if doomed and number == 50:
            break
    os._exit(not weights)


def start(doomed):
    return os.fork() or worker(doomed)


doomed, other = start(True), start(False)
if FATE in ("killed", "terminated", "stuck"):
    if FATE != "stuck":
        os.read(ARRIVED, 1)
    time.sleep(10 if FATE == "stuck" else 0.4)
    os.kill(doomed, signal.SIGKILL if FATE == "killed" else signal.SIGTERM)
os.waitpid(doomed, 0)
print(doomed)
if "replace" in sys.argv:
    os.waitpid(start(False), 0)
os.waitpid(other, 0)
