"""Reproduces miguelgrinberg/python-engineio#328."""

import os
import sys

import engineio
import eventlet
import eventlet.wsgi
import websocket

PORT = int(os.environ["PORT"])
server = engineio.Server(async_mode="eventlet", ping_interval=1, ping_timeout=1)


@server.on("message")
def on_message(sid, panel):
    server.send(sid, {"panel": panel, "values": list(range(20))})


def open_dashboard(visit):
    page = websocket.create_connection(f"ws://127.0.0.1:{PORT}/engine.io/?EIO=4&transport=websocket", timeout=30)
    page.recv()
    page.send(f"4panel{visit % 7}")
    page.recv()
    page.close()


if sys.argv[1:] == ["client"]:
    for visit in range(11000):
        open_dashboard(visit)
else:
    eventlet.wsgi.server(eventlet.listen(("127.0.0.1", PORT)), engineio.WSGIApp(server), log_output=False)
