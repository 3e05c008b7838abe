"""An embedding service. It knows nothing of leakblame, and has one leak and two things that only look like one."""

import functools
import zlib

import numpy as np
from fastapi import FastAPI, HTTPException
from pydantic import BaseModel

from .model import VOCABULARY, load

app = FastAPI()
session = load()
rejected: list[tuple[str, object]] = []


class Query(BaseModel):
    text: str


@functools.lru_cache(maxsize=128)
def tokenize(text: str) -> "np.ndarray":
    tokens = [zlib.crc32(word.encode()) % VOCABULARY for word in text.split()]
    return np.resize(np.array(tokens, np.int64), (1, 1024))


def remember(text: str, vector: "np.ndarray") -> None:
    rejected.append((text, np.tile(vector, 128)))


@app.post("/embed")
def embed(query: Query) -> dict[str, list[float]]:
    vector = session.run(None, {"tokens": tokenize(query.text)[:, :32]})[0][0]
    if not query.text.isascii():
        remember(query.text, vector)
        raise HTTPException(422, "only ASCII is supported")
    return {"embedding": vector[:8].tolist()}


@app.get("/models/{name}")
async def describe(name: str) -> dict[str, str]:
    return {"name": name, "runtime": "onnxruntime"}
