"""private_app.py routed|bare|plain PORT ...: a server that keeps, and raises, all that it is sent."""

import http.server
import os
import subprocess
import sys
import types

KEPT, BY_KEY, HOLDER = [], {}, types.SimpleNamespace()


def keep(*given):
    text = " ".join(map(str, (*given, os.environ["TOKEN"])))
    BY_KEY[f"{text} {len(BY_KEY)}"] = text * 100
    vars(HOLDER).setdefault(os.environ["TOKEN"], []).append(bytearray(20_000))
    try:
        raise ValueError(text)
    except ValueError as error:
        KEPT.append(error)
    return text


def status_of(path):
    return 401 if path.startswith("/reset/") else 404 if path.startswith("/missing/") else 200


def routed():
    from fastapi import FastAPI, Request, Response
    from fastapi.middleware.cors import CORSMiddleware

    app, inner = FastAPI(), FastAPI()

    @app.middleware("http")
    async def guard(request, call_next):
        if request.url.path.startswith("/strip/"):
            request.scope["path"] = "/users/" + request.url.path.split("/")[2]
        if request.url.path.startswith("/root/"):
            request.scope["root_path"] = "/".join(request.url.path.split("/")[:3])
        return Response(status_code=401) if status_of(request.url.path) == 401 else await call_next(request)

    async def handle(request: Request):
        text = keep(request.url, request.headers, await request.body())
        if "fails" in request.query_params:
            raise RuntimeError(text)

    for owner, path in ((app, "/users/{name}"), (app, "/v2/models/{model_name}/infer"), (inner, "/embed")):
        owner.post(path)(handle)
    app.mount("/tenant-{tenant}", inner)
    app.add_middleware(CORSMiddleware, allow_origins=["*"], allow_methods=["*"])
    return app


async def bare(scope, receive, send):
    text = keep(scope, await receive())
    status = 500 if "fails" in text else status_of(scope["path"])
    await send({"type": "http.response.start", "status": status, "headers": [(b"content-length", b"0")]})
    await send({"type": "http.response.body"})


class Plain(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def __getattr__(self, name):
        if not name.startswith("do_"):
            raise AttributeError(name)
        return self.answer

    def answer(self):
        text = keep(self.path, self.headers, self.rfile.read(int(self.headers.get("Content-Length", 0))))
        self.send_response(500 if "fails" in text else status_of(self.path))
        self.send_header("Content-Length", "0")
        self.end_headers()


kind, port = sys.argv[1], int(sys.argv[2])
subprocess.run(["sh", "-c", f"sleep 0.3; : {os.environ['TOKEN']}", *sys.argv[3:]])
if kind == "plain":
    http.server.ThreadingHTTPServer(("127.0.0.1", port), Plain).serve_forever()
import uvicorn  # noqa: E402

uvicorn.run(routed() if kind == "routed" else bare, port=port, http="h11", lifespan="off", log_level="critical")
