"""python blind.py NAME: a server that marks no requests. It works for some three seconds."""

import ctypes
import mmap
import os
import resource
import signal
import subprocess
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


def dumps_its_state_in_shutdown(keep=False):
    work(leak)
    await_signal(signal.SIGTERM)
    dump = [b"d" * 100_000 for _ in range(800 if keep else 200)]
    time.sleep(1)
    KEPT.clear()
    KEPT.append(dump if keep else b"pin" * 10_000)


def keeps_its_dump_in_shutdown():
    dumps_its_state_in_shutdown(keep=True)


def has_a_helper_that_fails():
    subprocess.run([sys.executable, "-c", "import time; time.sleep(1.1); exit(1)"])
    work(idle)
    subprocess.run([sys.executable, "-c", "exit(1)"])


def fills_one_large_block():
    malloc = ctypes.CDLL(None).malloc
    malloc.restype = ctypes.c_void_p
    arena = malloc(1 << 30)
    work(lambda number: ctypes.memset(arena + number * 200_000, 1, 200_000))


def forks_a_worker_with_no_descriptors():
    resource.setrlimit(resource.RLIMIT_NOFILE, (3, 3))
    if os.fork():
        os.wait()
    else:
        work(lambda number: KEPT.append(b"x" * 45_000))
        time.sleep(0.5)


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
