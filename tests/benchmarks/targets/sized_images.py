"""FastAPI: a thread turns an uploaded image into ten float32 views of it, 40 times its size, for a classifier."""

import os
import socket

import numpy as np
from fastapi import Body, FastAPI

WIDTH = 640
MODEL = ("127.0.0.1", int(os.environ["MODEL_PORT"]))
NORMALIZED = np.linspace(-1, 1, 256, dtype=np.float32)
app = FastAPI()


@app.post("/predict")
def predict(image: bytes = Body(media_type="application/octet-stream")):
    pixels = NORMALIZED[np.frombuffer(image, np.uint8)].reshape(-1, WIDTH, 3)
    views = [np.roll(side, shift, axis=0) for side in (pixels, pixels[::-1]) for shift in (-16, -8, 0, 8, 16)]
    with socket.create_connection(MODEL) as model:
        model.recv(1)
    return {"scores": [float(view[0].mean()) for view in views]}
