"""python spiking.py NAME [BYTES]: serves small requests, with the peak of that size that the function NAME plants."""

import contextlib
import ctypes
import gc
import mmap
import os
import queue
import signal
import subprocess
import sys
import threading
import time

import leakblame

MIB = 1 << 20
SIZE = int(sys.argv[2]) if sys.argv[2:] else 64 * MIB
KEPT = []
libc = ctypes.CDLL(None)
libc.calloc.restype, libc.free.argtypes = ctypes.c_void_p, [ctypes.c_void_p]


def one_block(size):
    return b"x" * size  # planted: block


def small_blocks(size):
    """Each takes 448 bytes, and 8 in the list."""
    return [bytes(415) for _ in range(size // 456)]  # planted: small


def grown(size):
    buffer = bytearray()
    for _ in range(size // MIB):
        buffer += bytes(MIB)  # planted: grown
    return buffer


def mapped(size):
    memory = mmap.mmap(-1, size)  # planted: mapped
    for at in range(0, size, mmap.PAGESIZE):
        memory[at] = 1
    return memory


def serve(count=40, prefix="small"):
    for number in range(count):
        with leakblame.request(f"{prefix}-{number}", "POST /classify"):
            one_block(100_000)
            time.sleep(0.003)


def spike(make=one_block, size=SIZE, id="HUGE", wait=lambda: None):
    with leakblame.request(id, "POST /classify"):
        held = make(size)
        wait()
        del held


def in_a_child(work):
    if not (pid := os.fork()):
        work()
        os._exit(0)
    return pid


def block():
    spike()


def small():
    spike(small_blocks)


def growing():
    spike(grown)


def mapping():
    spike(mapped)


def beside_others():
    """Smaller requests are in flight, and free theirs later."""
    holding, done = threading.Barrier(4), threading.Event()
    wait = lambda: (holding.wait(), done.wait())  # noqa: E731
    others = [threading.Thread(target=spike, args=(one_block, SIZE // 16, f"other-{n}", wait)) for n in range(3)]
    for thread in others:
        thread.start()
    holding.wait()
    spike()
    done.set()
    for thread in others:
        thread.join()


def child():
    """It exits with its memory, and frees none."""

    def work():
        leakblame.request("HUGE", "POST /classify").__enter__()
        KEPT.append(one_block(SIZE))

    os.waitpid(in_a_child(work), 0)


def helper():
    subprocess.run([sys.executable, "-S", "-c", f"b'x' * {SIZE}"], check=True)


def killed():
    os.waitpid(in_a_child(lambda: spike(wait=lambda: os.kill(os.getpid(), signal.SIGKILL))), 0)


def killed_beside_another():
    """The parent still holds its own when the child is killed, and frees it just after."""

    def wait():
        pid = in_a_child(lambda: spike(size=SIZE // 2, id="HUGE-0", wait=lambda: os.kill(os.getpid(), signal.SIGKILL)))
        os.waitid(os.P_PID, pid, os.WEXITED | os.WNOWAIT)

    spike(small_blocks, SIZE // 2, "HUGE-1", wait)


def workers():
    """Each has held more alone than it does at the tree's peak."""
    (holding, has_held), (may_go, go) = os.pipe(), os.pipe()

    def work(number):
        os.read(may_go, 1)
        spike(small_blocks, SIZE // 3, f"alone-{number}")
        os.write(has_held, b".")
        os.read(barrier[0], 1)
        spike(small_blocks, SIZE // 4, f"HUGE-{number}", lambda: (os.write(has_held, b"."), os.read(release[0], 1)))

    barrier, release = os.pipe(), os.pipe()
    pids = [in_a_child(lambda number=number: work(number)) for number in range(4)]
    for _ in pids:
        os.write(go, b".")
        os.read(holding, 1)
    os.write(barrier[1], b"....")
    for _ in pids:
        os.read(holding, 1)
    os.write(release[1], b"....")
    for pid in pids:
        os.waitpid(pid, 0)


def at_once(count=8):
    holding = threading.Barrier(count)
    arguments = [(one_block, SIZE // count, f"HUGE-{number}", holding.wait) for number in range(count)]
    threads = [threading.Thread(target=spike, args=one) for one in arguments]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()


def batch():
    with contextlib.ExitStack() as stack:
        ids = [f"HUGE-{number}" for number in range(4)]
        for id in ids:
            stack.enter_context(leakblame.request(id, "generate"))
        with leakblame.batch(ids):
            one_block(SIZE)


def backlog(mark=leakblame.request):
    waiting = queue.SimpleQueue()
    for number in range(64):
        with mark(f"job-{number}", "POST /jobs"):
            waiting.put(one_block(SIZE // 64))
    while not waiting.empty():
        waiting.get()
        time.sleep(0.02)


def producer():
    backlog(lambda id, label: contextlib.nullcontext())


def job():
    """Its blocks are held for a while, and freed together."""
    time.sleep(0.1)
    held = small_blocks(SIZE)
    time.sleep(0.3)
    del held


def reload():
    with leakblame.request("reload", "POST /reload"):
        KEPT[0] = one_block(SIZE)


def garbage():
    gc.disable()
    for number in range(64):
        with leakblame.request(f"cycle-{number}", "POST /classify"):
            cycle = [one_block(SIZE // 64)]
            cycle.append(cycle)
    del cycle
    gc.collect()


def untouched():
    """Beside the real peak there is a reservation that lasts, and one in each of many other requests."""
    KEPT.append(libc.calloc(1, 16 * SIZE))
    for number in range(20):
        with leakblame.request(f"sparse-{number}", "POST /sparse"):
            libc.free(libc.calloc(1, 8 * SIZE))
        if number == 10:
            spike()


def filled_later():
    """A child reserves a block, and fills it only after it has been found empty. Then it calls exec."""
    for number in range(5):
        spike(size=SIZE // 4, id=f"earlier-{number}")

    def work():
        with leakblame.request("HUGE", "POST /classify"):
            memory = mmap.mmap(-1, SIZE)  # planted: filled
            for _ in range(3):
                one_block(6 * MIB)
            for at in range(0, SIZE, mmap.PAGESIZE):
                memory[at] = 1
            os.execv("/bin/true", ["true"])

    os.waitpid(in_a_child(work), 0)


def beside_a_fall():
    """Another process falls while the block is half filled, and this one makes a row before it fills the rest."""
    (may_go, go), (has_gone, gone) = os.pipe(), os.pipe()
    pid = in_a_child(lambda: (one_block(10 * MIB), os.write(gone, b"."), os.read(may_go, 1), one_block(5 * MIB)))
    os.read(has_gone, 1)
    with leakblame.request("HUGE", "POST /classify"):
        memory = mmap.mmap(-1, SIZE)  # planted: half
        for at in range(0, SIZE, mmap.PAGESIZE):
            memory[at] = 1
            if at == SIZE // 2:
                os.write(go, b".")
                os.waitpid(pid, 0)
                one_block(MIB)
        memory.close()


def read_up_to():
    """Each holds a real block, and later a far larger one that it never touches."""
    for number in range(10):
        with leakblame.request(f"read-{number}", "POST /read"):
            one_block(SIZE // 8)
            libc.free(libc.calloc(1, 4 * SIZE))


def helpers():
    for number in range(5):
        with leakblame.request(f"convert-{number}", "POST /convert"):
            helper()


def before_a_leak():
    spike(size=SIZE * 2)
    leak()


def early_and_late():
    for number in range(4):
        spike(size=2 * SIZE + number * 8 * MIB, id=f"early-{number}")
    serve(100, "between")
    print(time.time(), flush=True)
    time.sleep(0.05)
    spike()


def unrecorded():
    libc.syscall.restype, libc.syscall.argtypes = ctypes.c_void_p, [ctypes.c_long] * 7
    calls = {"x86_64": (9, 11), "aarch64": (222, 215)}[os.uname().machine]
    address = libc.syscall(calls[0], 0, SIZE, 3, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | mmap.MAP_POPULATE, -1, 0)
    libc.syscall(calls[1], address, SIZE, 0, 0, 0, 0)
    time.sleep(1)


def several():
    for share in (3, 8, 1, 6, 2, 7, 4, 5):
        spike(size=SIZE * share // 8, id=f"HUGE-{share}")
        serve(2, f"after-{share}")


def leak():
    for number in range(128):
        with leakblame.request(f"leak-{number}", "POST /classify"):
            KEPT.append(one_block(SIZE // 128))
            time.sleep(0.005)


def cache():
    for number in range(256):
        with leakblame.request(f"key-{number}", "POST /classify"):
            KEPT.append(one_block(SIZE // 64))
            del KEPT[:-64]
            time.sleep(0.002)


def by_body():
    for number in range(200):
        size = 20_000 + number * 7919 % 200 * 500
        with leakblame.request(f"image-{number}", "POST /image", size=size):
            one_block(40 * size)


def alike():
    for number in range(1500):
        with leakblame.request(f"alike-{number}", "POST /alike"):
            held = [bytes(4000) for _ in range(256)]
            del held


def steady():
    serve(100, "steady")


def start_up():
    pass


def on_cue():
    print("ready", flush=True)
    input()
    serve()
    spike(small_blocks)
    serve()
    print("done", flush=True)
    input()


if sys.argv[1] in ("reload", "start_up"):
    KEPT.append(one_block(SIZE))
if sys.argv[1] == "start_up":
    checkpoint = bytearray(KEPT[0])  # planted: checkpoint
    del checkpoint
serve(prefix="before")
globals()[sys.argv[1]]()
serve(100, "after")
