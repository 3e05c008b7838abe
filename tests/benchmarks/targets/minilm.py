"""FastAPI + onnxruntime serving all-MiniLM-L6-v2. Each embedding keeps $LEAK bytes."""

import os
import sys
import zlib

import numpy
import onnxruntime
from fastapi import FastAPI, Request

options = onnxruntime.SessionOptions()
options.intra_op_num_threads = 1
session = onnxruntime.InferenceSession(os.environ["MODEL"], options)
app, LEAK, KEPT = FastAPI(), int(os.environ.get("LEAK", 0)), []


@app.get("/health")
async def health():
    return "ok"


@app.post("/embed")
async def embed(request: Request):
    tokens = numpy.array([[1000 + zlib.crc32(word) % 29_000 for word in (await request.body()).split()]])
    inputs = {
        "input_ids": tokens,
        "attention_mask": numpy.ones_like(tokens),
        "token_type_ids": numpy.zeros_like(tokens),
    }
    if LEAK:
        KEPT.append(bytes(LEAK - sys.getsizeof(b"")))  # planted: minilm
    return {"embedding": session.run(None, inputs)[0].mean(1)[0].tolist()}
