"""A FastAPI application. Each route leaks when its query says leak=1."""

import asyncio
import os
import random

from fastapi import FastAPI, HTTPException, Request
from fastapi.responses import StreamingResponse

app = FastAPI()
KEPT = []


def keep(leak, number):
    if leak:
        KEPT.append(str(number).ljust(500_000))  # planted: asgi


async def pause():
    await asyncio.sleep(random.random() / 200)


@app.get("/pid")
async def pid():
    return os.getpid()


@app.get("/health/{number}")
async def health(number: int):
    await pause()
    return {"values": [{"a": at * 1.5} for at in range(20)], "text": str(number).ljust(20_000)[:5]}


@app.post("/upload")
async def upload(request: Request):
    return len(await request.body())


@app.get("/task/{number}")
async def task(number: int, leak: int):
    await pause()
    keep(leak, number)
    await pause()


@app.get("/floats/{number}")
async def floats(number: int, leak: int):
    await pause()
    scores = {f"{number}-{at}": random.random() for at in range(200)}  # planted: floats
    if leak:
        KEPT.append(scores)


@app.get("/sync/{number}")
def sync(number: int, leak: int):
    keep(leak, number)


@app.get("/to_thread/{number}")
async def to_thread(number: int, leak: int):
    await asyncio.to_thread(keep, leak, number)


@app.get("/executor/{number}")
async def executor(number: int, leak: int):
    await asyncio.get_running_loop().run_in_executor(None, keep, leak, number)


@app.get("/stream/{number}")
async def stream(number: int, leak: int):
    async def chunks():
        yield b"first"
        await pause()
        keep(leak, number)
        yield b"last"

    return StreamingResponse(chunks())


@app.get("/failing/{number}")
async def failing(number: int, leak: int):
    keep(leak, number)
    if leak:
        raise HTTPException(500)
