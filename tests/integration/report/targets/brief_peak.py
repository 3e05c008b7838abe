"""Start-up holds 48 MiB for a moment. Later two requests hold 64 and 32 MiB together, and every other one leaks."""

import sys
import threading
import time

import leakblame

MIB = 1 << 20
KEPT = []
both = threading.Barrier(2)


def load():
    return len(b"w" * (48 * MIB))


def decode():
    pixels = b"x" * (64 * MIB)
    both.wait()
    return len(pixels)


def resize():
    with leakblame.request(sys.argv[1], sys.argv[1]):
        pixels = b"y" * (32 * MIB)
        both.wait()
        del pixels


def remember():
    KEPT.append(bytes(2000))


load()
time.sleep(0.2)
for number in range(600):
    if number == 300:
        (thread := threading.Thread(target=resize)).start()
        with leakblame.request("huge", "classify"):
            decode()
        thread.join()
    with leakblame.request(f"req-{number}", "classify"):
        remember()
    time.sleep(0.001)
