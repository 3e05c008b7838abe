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
    from starlette.routing import Mount, Route

    async def handle(request):
        await asyncio.sleep(0.001)
        keep(request.query_params["leak"])
        return Response()

    app = Starlette(routes=[Route("/work/{id}", handle), Mount("/health", Response())])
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


def _service(unary, stream, endless):
    import grpc

    methods = {
        "Unary": grpc.unary_unary_rpc_method_handler(unary),
        "Stream": grpc.unary_stream_rpc_method_handler(stream),
        "Endless": grpc.unary_stream_rpc_method_handler(endless),
    }
    return [grpc.method_handlers_generic_handler("Model", methods)]


def grpc_server(port):
    from concurrent.futures import ThreadPoolExecutor

    import grpc

    def endless(message, context):
        while True:
            yield b"more"

    def unary(message, context):
        if message == b"refuse":
            context.abort(grpc.StatusCode.INVALID_ARGUMENT, "refused")
        keep(message)
        context.set_code(grpc.StatusCode.INTERNAL if message == b"1" else grpc.StatusCode.OK)
        return b"done"

    def stream(message, context):
        yield b"first"
        keep(message)

    server = grpc.server(ThreadPoolExecutor(8), _service(unary, stream, endless))
    server.add_insecure_port(f"127.0.0.1:{port}")
    server.start()
    server.wait_for_termination()


def grpc_aio_server(port):
    import grpc

    async def endless(message, context):
        while True:
            yield b"more"
            await asyncio.sleep(0.001)

    async def unary(message, context):
        if message == b"refuse":
            await context.abort(grpc.StatusCode.INVALID_ARGUMENT, "refused")
        await asyncio.sleep(0.001)
        keep(message)
        context.set_code(grpc.StatusCode.INTERNAL if message == b"1" else grpc.StatusCode.OK)
        return b"done"

    async def stream(message, context):
        yield b"first"
        keep(message)

    async def main():
        server = grpc.aio.server(handlers=_service(unary, stream, endless))
        server.add_insecure_port(f"127.0.0.1:{port}")
        await server.start()
        await server.wait_for_termination()

    asyncio.run(main())


def gradio_server(port):
    import gradio

    def work(leak):
        keep(leak)
        if leak == "1":
            raise ValueError("planted")

    app = gradio.Interface(work, "text", None, api_name="work", flagging_mode="never", analytics_enabled=False)
    app.queue(default_concurrency_limit=8).launch(server_name="127.0.0.1", server_port=port)


def kserve_server(port):
    import kserve

    class Model(kserve.Model):
        async def predict(self, request, headers=None):
            keep(request.inputs[0].data[0])
            return kserve.InferResponse(request.id, self.name, [kserve.InferOutput("y", [1], "INT32", [0])])

    models = [Model("iris"), Model("other")]
    for model in models:
        model.ready = True
    sys.argv[1:] = []
    kserve.ModelServer(http_port=port, enable_grpc=False, enable_latency_logging=False).start(models)


if __name__ == "__main__":
    globals()[f"{sys.argv[1]}_server"](int(sys.argv[2]))
