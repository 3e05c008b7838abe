"""python hooks.py NAME PORT: a server whose documented hooks note what they are handed. /seen answers with that.

It is also gunicorn's configuration file, and has applications for it.
"""

import asyncio
import inspect
import json
import sys
from concurrent.futures import ThreadPoolExecutor

SEEN = {}


def describe(value):
    """Its type, and for what can be called, its name, its signature and whose method it is."""
    words = [type(value).__module__, type(value).__qualname__]
    if inspect.isroutine(value):
        words += [value.__name__, str(inspect.signature(value)), type(getattr(value, "__self__", None)).__qualname__]
    return " ".join(words)


def note(hook, **values):
    SEEN.update(
        {f"{hook}: {name}": one if isinstance(one, (bool, list)) else describe(one) for name, one in values.items()}
    )


def seen():
    return json.dumps(SEEN, sort_keys=True)


def flask_app():
    import flask

    app = flask.Flask("hooks")
    inner = app.wsgi_app

    def inner_middleware(environ, start_response):
        note("wsgi_app", start_response=start_response, keys=sorted(environ))
        return inner(environ, start_response)

    app.wsgi_app = inner_middleware
    app.before_request(lambda: note("before_request", is_app=flask.current_app._get_current_object() is app))
    app.after_request(lambda response: note("after_request", response=response, body=response.response) or response)
    app.teardown_request(lambda error: note("teardown_request", error=error))
    app.add_url_rule("/seen", "seen", lambda: flask.Response(iter([seen()])))
    return app


def post_worker_init(worker):
    with worker.wsgi.app_context():
        note("post_worker_init", app=worker.wsgi, logger=worker.wsgi.logger)


def pre_request(worker, request):
    with worker.wsgi.app_context():
        note("pre_request", app=worker.wsgi, is_app=worker.wsgi is worker.app.wsgi(), handle=worker.handle_request)


def post_request(worker, request, environ, response):
    note("post_request", logger=worker.wsgi.logger, response=response, keys=sorted(environ))


def flask_server(port):
    from werkzeug.serving import run_simple

    app = flask_app()

    def outer_middleware(environ, start_response):
        body = app(environ, start_response)
        note("around the app", body=body, call=app.__call__)
        return body

    run_simple("127.0.0.1", port, outer_middleware)


def uvicorn_server(port):
    import fastapi
    import uvicorn

    app = fastapi.FastAPI()

    async def outer_middleware(scope, receive, send):
        note("around the app", receive=receive, send=send, keys=sorted(scope))
        await app(scope, receive, send)

    @app.middleware("http")
    async def middleware(request, call_next):
        note("middleware", is_app=request.app is app, loaded=server.config.loaded_app, receive=request.receive)
        return await call_next(request)

    class Pool(ThreadPoolExecutor):
        def submit(self, function, *args):
            future = super().submit(function, *args)
            note("submit", method=super().submit, future=future)
            return future

    pool = Pool()

    @app.get("/seen")
    async def answer():
        return fastapi.Response(await asyncio.get_running_loop().run_in_executor(pool, seen))

    server = uvicorn.Server(uvicorn.Config(outer_middleware, port=port, log_level="error"))
    server.run()


def aiohttp_server(port):
    from aiohttp import web

    async def answer(request):
        return web.Response(text=seen())

    @web.middleware
    async def middleware(request, handler):
        note("middleware", request=request, is_app=request.app is app, is_handler=request.match_info.handler is answer)
        return await handler(request)

    async def on_prepare(request, response):
        note("on_response_prepare", response=response, protocol=request.protocol)

    app = web.Application(middlewares=[middleware])
    app.on_response_prepare.append(on_prepare)
    app.add_routes([web.get("/seen", answer)])
    web.run_app(app, host="127.0.0.1", port=port)


def tornado_server(port):
    import tornado.web

    class Answer(tornado.web.RequestHandler):
        def prepare(self):
            note("prepare", handler=self, get=self.get, is_app=self.application is app, attributes=sorted(vars(self)))

        def get(self):
            self.write(seen())

        def on_finish(self):
            note("on_finish", request=self.request)

    async def main():
        app.listen(port, "127.0.0.1")
        await asyncio.Event().wait()

    app = tornado.web.Application([("/seen", Answer)])
    asyncio.run(main())


def grpc_server(port):
    import grpc

    def answer(message, context):
        note("handler", context=context)
        return seen().encode()

    class Interceptor(grpc.ServerInterceptor):
        def intercept_service(self, continuation, details):
            found = continuation(details)
            note("interceptor", is_handler=found is handler, is_answer=found.unary_unary is answer)
            return found

    handler = grpc.unary_unary_rpc_method_handler(answer)
    handlers = [grpc.method_handlers_generic_handler("Hooks", {"Seen": handler})]
    server = grpc.server(ThreadPoolExecutor(2), handlers, [Interceptor()])
    server.add_insecure_port(f"127.0.0.1:{port}")
    server.start()
    server.wait_for_termination()


def grpc_aio_server(port):
    import grpc

    async def answer(message, context):
        note("handler", context=context)
        return seen().encode()

    class Interceptor(grpc.aio.ServerInterceptor):
        async def intercept_service(self, continuation, details):
            found = await continuation(details)
            note("interceptor", is_handler=found is handler, is_answer=found.unary_unary is answer)
            return found

    async def main():
        handlers = [grpc.method_handlers_generic_handler("Hooks", {"Seen": handler})]
        server = grpc.aio.server(handlers=handlers, interceptors=[Interceptor()])
        server.add_insecure_port(f"127.0.0.1:{port}")
        await server.start()
        await server.wait_for_termination()

    handler = grpc.unary_unary_rpc_method_handler(answer)
    asyncio.run(main())


if __name__ == "__main__":
    globals()[f"{sys.argv[1]}_server"](int(sys.argv[2]))
