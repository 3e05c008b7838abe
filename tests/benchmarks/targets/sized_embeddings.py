"""Flask: each preforked worker looks up a prompt's tokens in a table that it shares with the others."""

import os
import socket

import numpy as np
from flask import Flask, request

MODEL = ("127.0.0.1", int(os.environ["MODEL_PORT"]))
TABLE = np.tile(np.linspace(-1, 1, 768, dtype=np.float32), (8192, 1))
app = Flask(__name__)


@app.post("/predict")
def predict():
    embedded = TABLE[request.get_json()["tokens"]]
    with socket.create_connection(MODEL) as model:
        model.recv(1)
    return {"embedding": embedded[-1].tolist()}
