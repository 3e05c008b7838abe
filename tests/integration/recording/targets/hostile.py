"""A worker that has been taken over does its worst. Root's worker leaks 3,000 bytes a request meanwhile."""

import contextlib
import mmap
import os
import shutil
import socket
import struct
import tempfile
import threading
import time

import leakblame

ADDRESS = "\0" + os.environ["LEAKBLAME_CAPTURE"].split(":")[3]


def connect():
    peer = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    peer.connect(ADDRESS)
    return peer


def ask(question):
    with connect() as peer:
        peer.send(question.encode())
        return next(iter(socket.recv_fds(peer, 2, 1)[1]), None)


def attack(report):
    os.setuid(65534)
    silent = [connect() for _ in range(200)]
    control = ask("control 0")
    for harm in (
        lambda: os.ftruncate(control, 0),
        lambda: mmap.mmap(control, 8),
        lambda: open(f"/proc/self/fd/{control}", "w").close(),
    ):
        with contextlib.suppress(OSError):
            harm()
            os.write(report, b"changed the control file\n")
    for question in (f"{os.getppid()}-1.lb 4096", "../journal.jsonl 0", f"{os.getpid()}-1.lb {1 << 40}", "\xff" * 999):
        if ask(question) is not None:
            os.write(report, f"was given {question}\n".encode())
    files = [fd for number in range(2, 500) if (fd := ask(f"{os.getpid()}-{number:020}.lb 4096")) is not None]
    os.write(report, b"%d files\n" % len(files))
    # The newest is the one that the watcher reads: a serving process, whose table of requests is 4 GiB long.
    header = struct.pack("<8s4I9QiIII", b"LEAKBLAM", 2, os.getpid(), 1, 0, *[1] * 9, -1, 0, 0, 4096)
    os.pwrite(files[-1], header, 0)
    os.pwrite(files[-1], struct.pack("<III", 2, 0xFFFFFFFF, 0), 4096)
    os.ftruncate(files[-1], 1 << 40)
    folder = tempfile.mkdtemp(prefix="hsperfdata_", dir="/tmp")
    return silent, folder


def plant_counters(folder):
    """Where the watcher looks for a JVM's counters: a FIFO for this process, and an endless file for root's."""
    os.mkfifo(f"{folder}/{os.getpid()}")
    os.symlink("/dev/zero", f"{folder}/{os.getppid()}")


def look_like_a_jvm():
    for _ in range(6):
        threading.Thread(target=time.sleep, args=[60], daemon=True).start()


done, finishing = os.pipe()
if not os.fork():
    os.close(finishing)
    look_like_a_jvm()
    silent, folder = attack(1)
    plant_counters(folder)
    os.read(done, 1)
    shutil.rmtree(folder)
    os._exit(0)
look_like_a_jvm()
kept = []
for number in range(2000):
    with leakblame.request(f"req-{number}", "root"):
        kept.append(bytes(3000 + number % 2))
    time.sleep(0.002)
os.close(finishing)
os.wait()
