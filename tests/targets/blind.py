"""python blind.py NAME: a server that marks no requests. It works for some three seconds."""

import ctypes
import mmap
import os
import signal
import sys
import time

KEPT = []
STEPS = 300


def work(step):
    began = time.monotonic()
    for number in range(STEPS):
        step(number)
        time.sleep(max(began + (number + 1) / 100 - time.monotonic(), 0))


def leak(number):
    KEPT.append(b"x" * 200_000)  # planted: blind


def idle(number):
    pass


def await_signal(number):
    signal.pthread_sigmask(signal.SIG_BLOCK, [number])
    os.kill(os.getppid(), number)  # the recorder, which passes it on
    signal.sigwait([number])


def survives_then_leaks():
    await_signal(signal.SIGQUIT)
    work(leak)


def survives_then_leaks_until_stopped():
    survives_then_leaks()
    await_signal(signal.SIGTERM)
    KEPT.clear()
    time.sleep(1)


def frees_its_leak_in_shutdown():
    work(leak)
    await_signal(signal.SIGTERM)
    KEPT.clear()
    time.sleep(1)


def crashes():
    work(idle)
    sys.exit(1)


def ends():
    work(idle)


def maps_by_raw_calls():
    call = ctypes.CDLL(None).syscall
    call.restype = ctypes.c_void_p
    words = [ctypes.c_long(word) for word in (9, 0, 200_000, 3, 0x22, -1, 0)]
    work(lambda number: ctypes.memset(call(*words), 1, 200_000))


def fills_its_own_arena():
    arena = mmap.mmap(-1, 1 << 30, mmap.MAP_PRIVATE)
    work(lambda number: arena.write(b"x" * 200_000))


def has_filled_its_own_arena():
    arena = mmap.mmap(-1, 1 << 30, mmap.MAP_PRIVATE)
    work(lambda number: number < STEPS / 5 and arena.write(b"x" * 1_000_000))


def leaks_after_the_capture_is_full():
    """It reads a line once the capture is full, and so goes on only when the test has seen the announcement."""
    KEPT.extend(str(number) * 9 for number in range(20_000))
    sys.stdin.readline()
    work(leak)
    work(idle)


globals()[sys.argv[1]]()
