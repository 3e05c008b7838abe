"""python connected.py HOW: a server with a buffer for each client. They arrive one by one, and then `leave` or `stay`.
With `leaking` they come and go one at a time, and the server closes nothing."""

import os
import socket
import subprocess
import sys
import time

HOW, CLIENTS = sys.argv[1], 300

if sys.argv[2:]:
    clients = []
    for _ in range(CLIENTS):
        clients.append(socket.create_connection(("127.0.0.1", int(sys.argv[2]))))
        clients[-1].recv(1)
        HOW == "leaking" and clients.pop().close()
        time.sleep(0.04 if HOW == "leaking" else 0.015)
    time.sleep(0 if HOW == "leaking" else 1)
    os._exit(0)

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
time.sleep(0.3)
os._exit(0)
