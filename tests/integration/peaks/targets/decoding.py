"""python decoding.py asgi|aiohttp PORT, or decoding:wsgi(): POST /decode holds its body and 40 times as much."""

import sys


def decode(body):
    return str(len(body * 40))


def wsgi():
    import flask

    app = flask.Flask(__name__)
    app.post("/decode")(lambda: decode(flask.request.get_data()))
    return app


def asgi(port):
    import fastapi
    import uvicorn

    async def handle(request: fastapi.Request):
        return decode(await request.body())

    (app := fastapi.FastAPI()).post("/decode")(handle)
    uvicorn.run(app, port=port, log_level="error")


def aiohttp(port):
    from aiohttp import web

    async def handle(request):
        return web.Response(text=decode(await request.read()))

    (app := web.Application(client_max_size=1 << 24)).add_routes([web.post("/decode", handle)])
    web.run_app(app, host="127.0.0.1", port=port)


if __name__ == "__main__":
    globals()[sys.argv[1]](int(sys.argv[2]))
