"""aiohttp: one event loop makes a few small Python objects for each word of a JSON body, for a tagger."""

import asyncio
import os
import sys

from aiohttp import web

MODEL = ("127.0.0.1", int(os.environ["MODEL_PORT"]))


def features(text):
    return [
        {"word": word, "lower": word.lower(), "suffix": word[-3:], "at": at} for at, word in enumerate(text.split())
    ]


async def predict(request):
    documents = [features(text) for text in (await request.json())["documents"]]
    reader, writer = await asyncio.open_connection(*MODEL)
    await reader.read(1)
    writer.close()
    return web.json_response({"words": [len(document) for document in documents]})


app = web.Application(client_max_size=8 << 20)
app.router.add_post("/predict", predict)
web.run_app(app, host="127.0.0.1", port=int(sys.argv[1]), print=None)
