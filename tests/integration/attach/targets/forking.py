"""Forks without pause, until its input ends. Each child imports a module that has an adapter."""

import os
import select
import signal
import sys

import tornado.web  # noqa: F401 (gives an attach some importing to do)

sys.modules.pop("concurrent.futures.thread", None)
sys.setswitchinterval(1e-5)
print(flush=True)
hung = children = 0
while not select.select([0], [], [], 0)[0]:
    if not os.fork():
        signal.alarm(8)
        import concurrent.futures.thread  # noqa: F401

        os._exit(0)
    children += 1
    if children == 8:
        hung, children = hung + bool(os.wait()[1]), 7
hung += sum(bool(os.wait()[1]) for _ in range(children))
print(hung)
