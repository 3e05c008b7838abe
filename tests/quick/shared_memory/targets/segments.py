"""python segments.py SCENARIO PREFIX [healthy]: shared memory, made in each way that there is."""

import ctypes
import mmap
import multiprocessing
import os
import signal
import sys
import time
from multiprocessing import shared_memory

import leakblame

SIZE = 64 << 10
PREFIX, HEALTHY = sys.argv[2], "healthy" in sys.argv
KEPT = []
libc = ctypes.CDLL(None)
libc.shmat.restype = ctypes.c_void_p


def posix(number):
    segment = shared_memory.SharedMemory(f"{PREFIX}-{number}", True, SIZE)  # planted: posix
    segment.buf[:] = b"x" * SIZE
    segment.close()
    if HEALTHY:
        segment.unlink()


def direct(number):
    with open(f"/dev/shm/{PREFIX}-{number}", "wb") as file:  # planted: direct
        file.write(b"x" * SIZE)
    if HEALTHY:
        os.unlink(file.name)


def unlinked(number):
    fd = os.open(f"/dev/shm/{PREFIX}-{number}", os.O_CREAT | os.O_RDWR)
    os.unlink(f"/dev/shm/{PREFIX}-{number}")
    os.posix_fallocate(fd, 0, SIZE)  # planted: unlinked
    if HEALTHY:
        os.close(fd)


def memfd(number):
    fd = os.memfd_create(PREFIX)
    os.ftruncate(fd, SIZE)  # planted: memfd
    os.write(fd, b"x" * SIZE)
    if HEALTHY:
        os.close(fd)


def system_v(number):
    id = libc.shmget(0, SIZE, 0o1600)  # planted: system_v
    address = libc.shmat(id, None, 0)
    libc.shmctl(id, 0, None)
    ctypes.memset(address, 1, SIZE)
    if HEALTHY:
        libc.shmdt(ctypes.c_void_p(address))


def growing(number):
    if not KEPT:
        KEPT.append(os.memfd_create(PREFIX))
    os.posix_fallocate(KEPT[0], 0, SIZE * (1 if HEALTHY else number + 1))  # planted: growing


def hold(path):
    with open(path, "r+b") as file:
        pages = mmap.mmap(file.fileno(), 0)
    pages.read()
    time.sleep(2)


def shared_by_five():
    with open(f"/dev/shm/{PREFIX}", "wb") as file:
        file.write(b"x" * (40 << 20))
    workers = [multiprocessing.Process(target=hold, args=(file.name,)) for _ in range(5)]
    [worker.start() for worker in workers]
    [worker.join() for worker in workers]
    os.unlink(file.name)


def killed_creator():
    if not os.fork():
        fd = os.open(f"/dev/shm/{PREFIX}", os.O_CREAT | os.O_RDWR)  # planted: orphan
        os.posix_fallocate(fd, 0, 3 << 20)
        if HEALTHY:
            os.unlink(f"/dev/shm/{PREFIX}")
        os.kill(os.getpid(), signal.SIGKILL)
    os.wait()


def consume(tensors, done):
    while (tensor := tensors.get()) is not None:
        KEPT.append(None if HEALTHY else tensor)
        del tensor
        done.put(None)


def torch_tensors():
    import torch

    context = torch.multiprocessing.get_context("fork")
    tensors, done = context.SimpleQueue(), context.SimpleQueue()
    worker = context.Process(target=consume, args=(tensors, done))
    worker.start()
    for number in range(200):
        with leakblame.request(f"req-{number}", "torch_tensors"):
            tensors.put(torch.ones(SIZE // 4))  # planted: torch_tensors
            done.get()
        time.sleep(0.01)
    time.sleep(0.5)
    tensors.put(None)
    worker.join()


scenario = globals()[sys.argv[1]]
if scenario.__code__.co_argcount:
    for number in range(200):
        with leakblame.request(f"req-{number}", sys.argv[1]):
            scenario(number)
        time.sleep(0.008)
    time.sleep(0.5)
else:
    scenario()
