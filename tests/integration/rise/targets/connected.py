"""python connected.py HOW: a server with a buffer for each client. They arrive one by one, and then `leave` or `stay`.
With `leaking` they come and go one at a time, and the server closes nothing. With `beside` they stay, and a thread
leaks by the clock."""

import os
import socket
import subprocess
import sys
import threading
import time

HOW, CLIENTS = sys.argv[1], 300

if sys.argv[2:]:
    clients = []
    for _ in range(CLIENTS):
        clients.append(socket.create_connection(("127.0.0.1", int(sys.argv[2]))))
        clients[-1].recv(1)
        HOW == "leaking" and clients.pop().close()
        time.sleep(0.04 if HOW == "leaking" else 0.015)
    time.sleep({"leaking": 0, "beside": 7}.get(HOW, 1))
    os._exit(0)


def leak():
    while True:
        KEPT.append(bytearray(100_000))  # planted: by the clock
        time.sleep(0.02)


KEPT = []
if HOW == "beside":
    threading.Thread(target=leak, daemon=True).start()
listener, buffers = socket.create_server(("127.0.0.1", 0)), {}
client = subprocess.Popen([sys.executable, __file__, HOW, str(listener.getsockname()[1])])
for _ in range(CLIENTS):
    connection = listener.accept()[0]
    buffers[connection] = bytearray(200_000)  # planted: buffer
    connection.send(b"!")
if HOW == "leave":
    client.wait()
    while buffers:
        buffers.popitem()[0].close()
    time.sleep(2)
time.sleep(6 if HOW == "beside" else 0.3)
os._exit(0)
