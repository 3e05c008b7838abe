"""python frameworks.py NAME PORT: a server of that framework. A request that says leak=1 leaks 500,000 bytes."""

import asyncio
import sys

KEPT = []


def keep(leak):
    if leak in ("1", b"1", 1):
        KEPT.append(bytearray(500_000))  # planted: framework


def aiohttp_server(port):
    from aiohttp import web

    async def handle(request):
        await asyncio.sleep(0.001)
        keep(request.path.startswith("/work") and request.query["leak"])
        return web.Response()

    app = web.Application()
    app.add_routes([web.get("/work/{id}", handle), web.get("/health/{id}", handle)])
    web.run_app(app, host="127.0.0.1", port=port)


def starlette_server(port):
    """Unlike FastAPI, it has no `__call__` of its own above the adapted one. uvicorn tries calling it as a factory."""
    import uvicorn
    from starlette.applications import Starlette
    from starlette.responses import Response
    from starlette.routing import Route

    async def handle(request):
        await asyncio.sleep(0.001)
        keep(request.query_params["leak"])
        return Response()

    app = Starlette(routes=[Route("/work/{id}", handle), Route("/health/{id}", handle)])
    uvicorn.run(app, port=port, log_level="error")


def tornado_server(port):
    import tornado.web

    class Work(tornado.web.RequestHandler):
        async def get(self, number):
            await asyncio.sleep(0.001)
            keep(self.get_argument("leak"))

    async def main():
        tornado.web.Application([(r"/work/(\d+)", Work), (r"/health/(\d+)", Work)]).listen(port, "127.0.0.1")
        await asyncio.Event().wait()

    asyncio.run(main())


def _service(unary, stream):
    import grpc

    methods = {
        "Unary": grpc.unary_unary_rpc_method_handler(unary),
        "Stream": grpc.unary_stream_rpc_method_handler(stream),
    }
    return [grpc.method_handlers_generic_handler("Model", methods)]


def grpc_server(port):
    from concurrent.futures import ThreadPoolExecutor

    import grpc

    def unary(message, context):
        keep(message)
        context.set_code(grpc.StatusCode.INTERNAL if message == b"1" else grpc.StatusCode.OK)
        return b"done"

    def stream(message, context):
        yield b"first"
        keep(message)

    server = grpc.server(ThreadPoolExecutor(8), _service(unary, stream))
    server.add_insecure_port(f"127.0.0.1:{port}")
    server.start()
    server.wait_for_termination()


def grpc_aio_server(port):
    import grpc

    async def unary(message, context):
        await asyncio.sleep(0.001)
        keep(message)
        context.set_code(grpc.StatusCode.INTERNAL if message == b"1" else grpc.StatusCode.OK)
        return b"done"

    async def stream(message, context):
        yield b"first"
        keep(message)

    async def main():
        server = grpc.aio.server(handlers=_service(unary, stream))
        server.add_insecure_port(f"127.0.0.1:{port}")
        await server.start()
        await server.wait_for_termination()

    asyncio.run(main())


if __name__ == "__main__":
    globals()[f"{sys.argv[1]}_server"](int(sys.argv[2]))
