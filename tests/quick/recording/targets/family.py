"""python family.py WAY: starts a descendant that way, which leaks 4,000 bytes in each of 300 requests."""

import multiprocessing
import os
import subprocess
import sys
import time

import leakblame

INHERITED = [bytes(4000 + number % 2) for number in range(500)]


def serve():
    kept = [None] * 300
    INHERITED.clear()
    for number in range(300):
        with leakblame.request(f"req-{number}", "child"):
            kept[number] = bytes(4000 - sys.getsizeof(b""))  # planted: child
    os._exit(0)


if __name__ == "__main__":
    way, again = sys.argv[1], [sys.executable, __file__, "serve"]
    if way == "serve":
        serve()
    elif way == "fork":
        os.wait() if os.fork() else serve()
    elif way == "exec":
        os.execv(sys.executable, again)
    elif way == "shell":
        subprocess.run(["sh", "-c", '"$@"; true', "sh", *again], check=True)
    elif way == "scrubbed":
        subprocess.run(again, env={}, check=True)
    elif way == "posix_spawn":
        os.waitpid(os.posix_spawn(sys.executable, again, {}), 0)
    elif way == "isolated":
        subprocess.run([sys.executable, "-I", "-S", *again[1:]], check=True)
    elif way == "daemon":
        if not os.fork():
            os.setsid()
            os.closerange(0, 1000)
            time.sleep(0.5)
            serve()
    elif way == "unprivileged":
        if not os.fork():
            os.setuid(65534)
            os.wait() if os.fork() else serve()
            os._exit(0)
        os.wait()
    else:
        worker = multiprocessing.get_context(way.removeprefix("multiprocessing-")).Process(target=serve)
        worker.start()
        worker.join()
