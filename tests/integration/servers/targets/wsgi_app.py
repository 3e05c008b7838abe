"""A Flask application. Each route leaks when its query says leak=1."""

import os

from flask import Flask, request

app = Flask(__name__)
KEPT = []


def keep(leak, number):
    if leak == "1":
        KEPT.append(str(number).ljust(500_000))  # planted: wsgi


@app.get("/pid")
def pid():
    return str(os.getpid())


@app.get("/health/<int:number>")
def health(number):
    response = app.make_response(str(number).ljust(20_000)[:5])
    response.headers = list(response.headers)  # as a proxy's view may
    return response


@app.get("/plain/<int:number>")
def plain(number):
    keep(request.args["leak"], number)
    return "ok"


@app.get("/stream/<int:number>")
def stream(number):
    def chunks(leak):
        yield "first"
        keep(leak, number)
        yield "last"

    return chunks(request.args["leak"])
