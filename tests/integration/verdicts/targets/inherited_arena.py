"""Forks after a thread has made an arena. A thread of the child then puts 40 MB into that arena."""

import os
import threading


def in_a_thread(count):
    thread = threading.Thread(target=lambda: kept.extend(b"x" * 4000 + bytes(1) for _ in range(count)))
    thread.start()
    thread.join()


kept = []
in_a_thread(10)
if not os.fork():
    in_a_thread(10000)
    print(os.getpid(), flush=True)
input()
