"""Reproduces fastapi/fastapi#11191."""

import http.client
import os
import sys
import time

import uvicorn
from fastapi import FastAPI, Request

PORT = int(os.environ["PORT"])
app = FastAPI()


@app.post("/documents")
async def add_document(request: Request):
    content = await request.body()
    text = content.decode("ascii")
    version = int(text[:4])
    return {"version": version, "length": len(text)}


def send_documents():
    for number in range(240):
        header = b"0002" if number % 3 == 0 else b"v2.1"
        connection = http.client.HTTPConnection("127.0.0.1", PORT)
        connection.request("POST", "/documents", header + b"lorem ipsum " * 450_000)
        connection.getresponse().read()
        connection.close()
        time.sleep(0.03)


if __name__ == "__main__":
    if sys.argv[1:] == ["client"]:
        send_documents()
    else:
        uvicorn.run(app, host="127.0.0.1", port=PORT, log_level="critical")
