"""Reproduces Kludex/uvicorn#371."""

import hashlib
import http.client
import os
import sys
import time

import uvicorn
from flask import Flask, request

PORT = int(os.environ["PORT"])
PIECE, PIECES = 1 << 16, 4000
app = Flask(__name__)


@app.post("/videos")
def receive_video():
    digest = hashlib.sha256()
    while piece := request.stream.read(PIECE):
        digest.update(piece)
    return {"sha256": digest.hexdigest()}


def send_traffic():
    piece = os.urandom(PIECE)
    for _ in range(4):
        time.sleep(1.5)
        connection = http.client.HTTPConnection("127.0.0.1", PORT)
        headers = {"Content-Length": str(PIECE * PIECES), "Content-Type": "video/mp4"}
        connection.request("POST", "/videos", (piece for _ in range(PIECES)), headers)
        response = connection.getresponse()
        assert response.status == 200, response.read()
        connection.close()


if sys.argv[1:] == ["client"]:
    send_traffic()
else:
    uvicorn.run(app, interface="wsgi", host="127.0.0.1", port=PORT, log_level="warning")
