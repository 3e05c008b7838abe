"""Reproduces sanic-org/sanic#2831."""

import http.client
import os
import sys
import time

PORT = int(os.environ["PORT"])


def serve():
    from sanic import Sanic, json

    app = Sanic("readings")

    @app.post("/readings")
    async def add_reading(request):
        return json({"sensor": request.json["sensor"], "accepted": True})

    app.run(host="127.0.0.1", port=PORT, single_process=True, access_log=False, motd=False)


def send_readings():
    start = time.monotonic()
    for number in range(16000):
        connection = http.client.HTTPConnection("127.0.0.1", PORT)
        body = f'{{"sensor": {number % 50}, "value": {number / 7}}}'
        connection.request("POST", "/readings", body, {"Content-Type": "application/json", "Connection": "close"})
        response = connection.getresponse()
        response.read()
        assert response.status == 200
        connection.close()
        time.sleep(max(0, start + number / 1400 - time.monotonic()))


if __name__ == "__main__":
    if sys.argv[1:] == ["client"]:
        send_readings()
    else:
        serve()
