"""Applications with the route /users/NAME/stream, which leaks when its client leaves before the end.

python streaming.py NAME PORT runs those that bring their own server.
"""

import asyncio
import sys
import time

KEPT = []


def keep():
    KEPT.append(bytearray(500_000))  # planted: aborted


def pieces(name):
    """The client that is going to leave says so, and gets a stream with no end."""
    return range(10**9 if name.startswith("leaving") else 2)


def chunks(name):
    try:
        for _ in pieces(name):
            yield b"line\n"
            time.sleep(0.001)
    except GeneratorExit:
        keep()
        raise


async def async_chunks(name):
    if name.startswith("leaving"):
        keep()  # a generator that is dropped is closed later, outside its request
    for _ in pieces(name):
        yield b"line\n"
        await asyncio.sleep(0.001)


def fastapi_app():
    from fastapi import APIRouter, FastAPI
    from fastapi.responses import StreamingResponse

    app, router = FastAPI(), APIRouter()

    @router.get("/{name:path}/stream")
    async def stream(name: str):
        return StreamingResponse(async_chunks(name))

    app.include_router(router, prefix="/users")
    return app


def flask_app():
    from flask import Flask

    app = Flask(__name__)
    app.get("/users/<name>/stream")(chunks)
    return app


def _django(body):
    global urlpatterns
    from django.conf import settings
    from django.http import StreamingHttpResponse
    from django.urls import include, path

    settings.configure(ROOT_URLCONF=__name__, ALLOWED_HOSTS=["*"])
    stream = path("<slug:name>/stream", lambda request, name: StreamingHttpResponse(body(name)))
    urlpatterns = [path("users/", include([stream]))]


def django_wsgi_app():
    from django.core.wsgi import get_wsgi_application

    _django(chunks)
    return get_wsgi_application()


def django_asgi_app():
    from django.core.asgi import get_asgi_application

    _django(async_chunks)
    return get_asgi_application()


def __getattr__(name):
    """So that `streaming:flask` names an application, and no other framework is imported."""
    if f"{name}_app" not in globals():
        raise AttributeError(name)
    globals()[name] = globals()[f"{name}_app"]()
    return globals()[name]


def runserver(port):
    from django.core.servers.basehttp import run

    run("127.0.0.1", port, django_wsgi_app(), threading=True)


def aiohttp_server(port):
    from aiohttp import web

    async def stream(request):
        response = web.StreamResponse()
        await response.prepare(request)
        async for chunk in async_chunks(request.match_info["name"]):
            await response.write(chunk)
        return response

    app = web.Application()
    app.add_routes([web.get("/users/{name}/stream", stream)])
    web.run_app(app, host="127.0.0.1", port=port)


def tornado_server(port):
    import tornado.web

    class Stream(tornado.web.RequestHandler):
        async def get(self, name):
            async for chunk in async_chunks(name):
                self.write(chunk)
                await self.flush()

    async def main():
        tornado.web.Application([(r"/users/(?P<name>[^/]+)/stream", Stream)]).listen(port, "127.0.0.1")
        await asyncio.Event().wait()

    asyncio.run(main())


if __name__ == "__main__":
    globals()[sys.argv[1]](int(sys.argv[2]))
