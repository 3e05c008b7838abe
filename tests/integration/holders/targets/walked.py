"""python walked.py [subreaper | LIBRARY crash|hang]: leaks, and prints each sign of a heap walk that it noticed."""

import ctypes
import gc
import json
import os
import signal
import sys
import time

from leakblame import request

KEPT, SIGNS = [], []
SERVER = os.getpid()


def note(what):
    """A copy has no descriptors, and none of its memory comes back, so a sign from it is a file."""
    if os.getpid() != SERVER:
        os.mkdir(f"ran-in-a-copy-{what}")


class Watchful:
    def __init__(self):
        self.data, self.items = bytearray(20_000), []

    def __getattribute__(self, name):
        note("getattribute")
        return object.__getattribute__(self, name)

    def __hash__(self):
        note("hash")
        return id(self)

    def __eq__(self, other):
        note("eq")
        return self is other

    def __len__(self):
        note("len")
        return 0

    def __del__(self):
        note("del")


class Spoilt:
    pass


if sys.argv[1:] == ["subreaper"]:
    ctypes.CDLL(None).prctl(36, 1, 0, 0, 0)
elif sys.argv[1:]:
    ctypes.CDLL(sys.argv[1]).spoil(ctypes.c_void_p(id(Spoilt)), sys.argv[2] == "hang")
    SPOILT = Spoilt()
signal.signal(signal.SIGCHLD, lambda *_: SIGNS.append("SIGCHLD"))
os.register_at_fork(before=lambda: SIGNS.append("fork"))
sys.addaudithook(lambda event, _: note("audit"))
gc.callbacks.append(lambda *_: note("collection"))
for number in range(600):
    with request(f"req-{number}", "keep"):
        KEPT.append({Watchful(): None})
    with request(f"lost-{number}", "lose"):
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(bytes(20_000)))
    time.sleep(0.002)
    with open(f"/proc/self/task/{SERVER}/children") as children:
        SIGNS += children.read().split() if "subreaper" not in sys.argv else []
    if len(os.listdir("/proc/self/task")) > 1:
        SIGNS.append("thread")
print(json.dumps(SIGNS))
