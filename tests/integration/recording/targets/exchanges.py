"""Drives the shim's ASGI code with odd scopes and messages. It prints how many blocks a round of them leaves."""

import asyncio
import http
import sys

from _leakblame import asgi

TRACE = b"00-" + b"a" * 32 + b"-" + b"b" * 16 + b"-01"
CASES = {
    "/own": ([(b"traceparent", TRACE), (b"x-request-id", b"own"), (b"traceparent", TRACE)], 200),
    "/traced": ([[b"x-request-id", b""], [b"traceparent", TRACE]], http.HTTPStatus.OK),
    "/short": ([(b"traceparent", b"00-ab")], "201"),
    "/odd": ([None, (), (5, 6), (b"x-request-id",), (b"x-request-id", 7)], "fine"),
    "/unsized": (iter(()), 503),
    "/absent": (None, 404),
    "/" + "long" * 200: ([], 200),
}


async def app(scope, receive, send):
    await send({"type": "http.response.start", "status": scope["answer"]})
    await send({"type": "http.response.body"})
    if "keeps" in scope:
        KEPT.append(bytes(50_000))


async def ignore(message):
    pass


async def serve_all(**more):
    for path, (headers, status) in CASES.items():
        scope = {"type": "http", "method": "GET", "path": path, "headers": headers, "answer": status, **more}
        await asgi.serve_watching(app, scope, None, ignore)


async def main():
    await serve_all(keeps=True)
    counts = []
    for _ in range(3):
        for _ in range(500):
            await serve_all()
        counts.append(sys.getallocatedblocks())
    print((counts[2] - counts[1]) / 500)


KEPT = []
asyncio.run(main())
