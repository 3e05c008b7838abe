"""python structures.py NAME...: each request leaves a structure in each way named. Each way is one cause."""

import asyncio
import atexit
import ctypes
import gc
import logging
import os
import pathlib
import queue
import socket
import sys
import threading
import time
import types
import weakref
from concurrent.futures import ThreadPoolExecutor

from leakblame import request

REQUESTS = 160
SECRET = "".join(reversed("drowssap_ym"))


def payload():
    return bytes(60_000)


# CPython 3.9 can hang if daemon threads still run as it ends. This handler runs after the clients' own.
atexit.register(lambda: [thread.join() for thread in threading.enumerate() if thread.daemon])


class Client:
    def __init__(self):
        self.outbox, self.buffers = queue.Queue(), [bytearray(15_000) for _ in range(4)]
        self.socket = socket.socket()
        threading.Thread(target=self.send, daemon=True).start()  # planted: starts a thread
        atexit.register(self.close)

    def send(self):
        self.outbox.get()

    def close(self):
        self.outbox.put(None)
        self.socket.close()


def a_client_each(number):
    Client()  # planted: makes a client


POOL = ThreadPoolExecutor(6)
LOCAL = threading.local()


def in_a_pool(number):
    """Healthy: a few threads have a buffer each."""
    list(POOL.map(lambda _: setattr(LOCAL, "scratch", payload()), range(6)))


class Plugins(types.ModuleType):
    pass


class Tracker:
    def __init__(self):
        self.done = []

    def on_done(self, result):
        self.done.append(result)


class Session:
    pass


app = types.SimpleNamespace(state=types.SimpleNamespace(timings=[]))
plugins = sys.modules["plugins"] = Plugins("plugins")
plugins.loaded = []
settings = {"audit": {"entries": []}, "level": 3}
by_tenant = {SECRET: {"orders": []}}
by_user, by_time, sessions, finished, pinned = {}, [], [], [], []
hooks = [Tracker().on_done]
about_itself, about_others = weakref.WeakKeyDictionary(), weakref.WeakKeyDictionary()
LOOP = asyncio.new_event_loop()


def in_a_namespace(number):
    result = payload()
    app.state.timings.append(result)  # planted: stores a timing


def in_a_module(number):
    plugins.loaded.append(payload())


def under_literal_keys(number):
    settings["audit"]["entries"].append(payload())


def under_a_users_key(number):
    by_tenant[SECRET]["orders"].append(payload())


def behind_a_callback(number):
    hooks[0](payload())


def in_two_indexes(number):
    by_user[number] = record = payload()
    by_time.append(record)


def also_in_native_code(number):
    pinned.append(payload())
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(pinned[-1]))


def in_a_value_that_keeps_its_key(number):
    session = Session()
    about_itself[session] = session, payload()


def in_a_value_whose_key_is_kept(number):
    sessions.append(Session())
    about_others[sessions[-1]] = payload()


async def compute():
    return payload()


def in_finished_tasks(number):
    finished.append(LOOP.create_task(compute()))
    LOOP.run_until_complete(finished[-1])


class Node:
    pass


def in_a_cycle(number):
    gc.disable()
    parent, child = Node(), Node()
    child.data, child.more = payload(), bytearray(20_000)
    parent.children, child.parent = [child], parent  # planted: closes the cycle


class Wide:
    __slots__ = ("__dict__", *"abcdefghijklmnop")


def in_a_cycle_of_attributes(number):
    """Dicts are in pools of their own, so a walk meets some of them before their objects."""
    gc.disable()
    attributes = {"data": payload()}
    node = Wide()
    node.__dict__ = attributes
    node.itself = node


def in_a_library(number):
    import tracing

    tracing.record(payload())  # planted: feeds the library


def in_a_logger(number):
    handler = logging.NullHandler()
    handler.data = payload()
    logging.getLogger("shop").addHandler(handler)


def loaded_anew(number):
    import tracing

    tracing.load_model()


newest = ctypes.c_void_p()


def in_a_native_chain(number):
    """A thread's own variable still points at a link far from the newest, as a stack may."""
    libc, key = ctypes.CDLL(None), ctypes.c_uint()
    libc.calloc.restype = ctypes.c_void_p
    link = ctypes.c_void_p.from_address(libc.calloc(1, 60_000))
    link.value, newest.value = newest.value, ctypes.addressof(link)
    if number == 120:
        libc.pthread_key_create(ctypes.byref(key), None)
        libc.pthread_setspecific(key, newest)


def in_interned_names(number):
    name = f"{number}{'n' * 60_000}"
    return os.path.basename(name) if "fixed" in sys.argv else pathlib.Path(name).name


for number in range(REQUESTS):
    for name in sys.argv[1:]:
        with request(f"req-{number}", name):
            globals().get(name, id)(number)
if sys.argv[1].startswith("in_a_cycle"):  # garbage is not believed at the exit
    print("served", flush=True)
    sys.stdin.read()
time.sleep(0.05)
