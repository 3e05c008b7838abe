"""A bare ASGI application, so that only the server can mark it. /listen leaks for a client that says "keep"."""

HEARD = []


def hear(text):
    audio = bytearray(50_000)  # planted: websocket
    if text == "keep":
        HEARD.append(audio)
    if text == "fail":
        raise ValueError("no such codec")
    return audio


async def bare(scope, receive, send):
    if scope["type"] != "websocket":
        return
    await receive()
    if scope["path"] != "/listen":
        return await send({"type": "websocket.close"})
    await send({"type": "websocket.accept"})
    while (message := await receive())["type"] == "websocket.receive":
        audio = hear(message["text"])
        await send({"type": "websocket.send", "text": str(len(audio))})
