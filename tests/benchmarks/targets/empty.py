"""Applications that do nothing: ASGI's, WSGI's and, as `python empty.py PORT`, gRPC's."""

import sys


async def app(scope, receive, send):
    await send({"type": "http.response.start", "status": 200, "headers": [(b"content-length", b"0")]})
    await send({"type": "http.response.body"})


def wsgi(environ, start_response):
    start_response("200 OK", [("Content-Length", "0")])
    return [b""]


if __name__ == "__main__":
    from concurrent.futures import ThreadPoolExecutor

    import grpc

    methods = {"Call": grpc.unary_unary_rpc_method_handler(lambda message, context: b"")}
    server = grpc.server(ThreadPoolExecutor(1), [grpc.method_handlers_generic_handler("empty", methods)])
    server.add_insecure_port(f"127.0.0.1:{sys.argv[1]}")
    server.start()
    server.wait_for_termination()
