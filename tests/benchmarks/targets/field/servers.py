"""For each $CASE, a small server on one library."""

import gc
import os
import sys

IS_FIXED = "FIXED" in os.environ
PORT = int(os.environ["PORT"])


def with_uvicorn(app, **options):
    import uvicorn

    uvicorn.run(app, port=PORT, log_level="error", **options)


def aiohttp_404_cache():
    from aiohttp import web

    @web.middleware
    async def pass_on(request, handler):
        return await handler(request)

    async def classify(request):
        return web.Response(text="cat")

    app = web.Application(middlewares=[pass_on])
    app.add_routes([web.get("/classify", classify)])
    web.run_app(app, host="127.0.0.1", port=PORT, print=None)


def celery_failed_tasks():
    import celery
    import redis

    app, finished = celery.Celery(broker=f"redis://127.0.0.1:{PORT}"), redis.Redis("127.0.0.1", PORT)

    @app.task(name="transcribe")
    def transcribe(number):
        if IS_FIXED and number % 16 == 0:
            gc.collect()
        audio = b"%c" % (number % 251) * 3_500_000
        finished.rpush("finished", number)
        if number % 2:
            raise OSError("no such codec")
        return len(audio)

    if "client" in sys.argv:
        for number in range(1000):
            app.send_task("transcribe", [number])
            assert finished.blpop("finished", 60)
    else:
        app.worker_main(["--quiet", "worker", "-c1", "-f", os.devnull, "--without-gossip", "--without-mingle"])


def litestar_prometheus_labels():
    import litestar
    from litestar.plugins import prometheus

    @litestar.get("/uploads/{upload:int}")
    async def progress(upload: int) -> int:
        return upload

    @litestar.get("/health")
    async def health() -> str:
        return "up"

    counting = prometheus.PrometheusConfig(group_path=IS_FIXED).middleware
    with_uvicorn(litestar.Litestar([progress, health, prometheus.PrometheusController], middleware=[counting]))


def rembg_simultaneous_cutouts():
    """The server's shape without its model, whose weights are a download: a threshold makes the mask."""
    import http.client
    import io
    from concurrent.futures import ThreadPoolExecutor

    import anyio.to_thread
    import fastapi
    from PIL import Image, ImageFilter

    app, threads = fastapi.FastAPI(), anyio.CapacityLimiter(2) if IS_FIXED else None

    def as_jpeg(picture):
        file = io.BytesIO()
        picture.save(file, "JPEG")
        return file.getvalue()

    def cut_out(upload):
        photo = Image.open(io.BytesIO(upload)).convert("RGB")
        mask = photo.convert("L").point(lambda shade: 255 * (shade < 128)).filter(ImageFilter.BoxBlur(2))
        return as_jpeg(Image.composite(photo, Image.new("RGB", photo.size, "white"), mask))

    @app.post("/cutout")
    async def cutout(request: fastapi.Request):
        return fastapi.Response(await anyio.to_thread.run_sync(cut_out, await request.body(), limiter=threads))

    def post(upload):
        connection = http.client.HTTPConnection("127.0.0.1", PORT, timeout=120)
        connection.request("POST", "/cutout", upload)
        response = connection.getresponse()
        assert response.status == 200 and response.read()
        connection.close()

    if "client" in sys.argv:
        upload = as_jpeg(Image.radial_gradient("L").resize((2400, 1800)).convert("RGB"))
        for clients in (1, 24, 1):
            with ThreadPoolExecutor(clients) as pool:
                list(pool.map(post, [upload] * 24))
    else:
        with_uvicorn(app)


def sklearn_silhouette_matrix():
    import fastapi
    import numpy as np
    import sklearn.metrics

    app = fastapi.FastAPI()

    @app.get("/cohesion")
    def cohesion(rows: int):
        points = np.random.default_rng(rows).normal(size=(rows, 16))
        with sklearn.config_context(working_memory=16 if IS_FIXED else None):
            return sklearn.metrics.silhouette_score(points, points[:, :4].argmax(axis=1))

    with_uvicorn(app)


def starlette_shared_exception():
    import fastapi

    app = fastapi.FastAPI()
    FORBIDDEN = fastapi.HTTPException(403)

    async def authorize(key: str):
        if key != "valid":
            raise fastapi.HTTPException(403) if IS_FIXED else FORBIDDEN

    @app.post("/summarize", dependencies=[fastapi.Depends(authorize)])
    async def summarize(article: dict):
        return article["text"][:10]

    with_uvicorn(app)


def uvicorn_ws_deflate():
    import asyncio
    import resource

    import fastapi
    from websockets.asyncio.client import connect

    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    app = fastapi.FastAPI()

    @app.websocket("/talk")
    async def talk(socket: fastapi.WebSocket):
        await socket.accept()
        async for line in socket.iter_text():
            await socket.send_text(line)

    async def visit():
        sockets = []
        for _ in range(800):
            sockets.append(await connect(f"ws://127.0.0.1:{PORT}/talk", ping_interval=None, proxy=None))
            await sockets[-1].send(os.urandom(7000).hex())
            await sockets[-1].recv()
            await asyncio.sleep(0.005)
        await asyncio.sleep(3)
        await asyncio.gather(*(socket.close() for socket in sockets))
        await asyncio.sleep(3)

    if "client" in sys.argv:
        asyncio.run(visit())
    else:
        with_uvicorn(app, ws="websockets", ws_ping_interval=None, ws_per_message_deflate=not IS_FIXED)


globals()[os.environ["CASE"]]()
