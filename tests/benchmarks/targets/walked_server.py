"""Applications that make and drop many objects for each request, and keep one."""

import json

KEPT = []


def answer():
    rows = [{"rank": rank, "scores": [rank / 3] * 10} for rank in range(50)]
    rows[0]["all"] = rows
    KEPT.append(bytes(500))
    return json.dumps(rows[1:]).encode()


def wsgi(environ, start_response):
    body = answer()
    start_response("200 OK", [("Content-Length", str(len(body)))])
    return [body]


async def asgi(scope, receive, send):
    if scope["type"] == "http":
        await send({"type": "http.response.start", "status": 200})
        await send({"type": "http.response.body", "body": answer()})
