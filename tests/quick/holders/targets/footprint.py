"""Two workers each load a model and indexes, and keep a view of a large buffer. A table was loaded before the fork."""

import os
import time
import types

from leakblame import request

MIB = 1 << 20
TABLE = bytes(6 * MIB)


class Layer:
    def __init__(self):
        self.weights = bytearray(MIB)


class Model:
    def __init__(self, size):
        self.layers = [Layer() for _ in range(size)]


def load(size):
    return bytearray(size * MIB)


def work():
    global app, first_row
    app = types.SimpleNamespace(model=Model(24), indexes={"news": load(12), "shop": load(4)})
    app.indexes["news"][0] = app.indexes["shop"][0]
    for number in range(100):
        with request(f"req-{number}", "search"):
            if number == 3:
                first_row = memoryview(load(9))[:10]
        time.sleep(0.002)


child = os.fork()
work()
if child:
    os.waitpid(child, 0)
