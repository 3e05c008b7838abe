"""python libraries_holding.py NAME [fixed]: memory that a library is known to keep, and the fix that is advised."""

import os
import sys
import tempfile
import time

from leakblame import request

IS_FIXED = "fixed" in sys.argv
KEPT = []


def serve(handler, count=400, pause=0.002):
    for number in range(count):
        with request(f"req-{number}", "POST /a"):
            handler(number)
        time.sleep(pause)


def view():
    import numpy as np

    def handler(number):
        first_row = np.ones((100, 250))[0]
        KEPT.append(first_row[:4].copy() if IS_FIXED else first_row[:4])

    serve(handler)


def arrays():
    import numpy as np

    serve(lambda number: KEPT.append(np.ones((100, 250))))


def model():
    import torch

    torch.set_num_threads(1)
    return torch, torch.nn.Sequential(torch.nn.Linear(256, 256), torch.nn.ReLU(), torch.nn.Linear(256, 256))


def graph():
    torch, layers = model()

    def handler(number):
        score = layers(torch.ones(100, 256)).mean()
        KEPT.append(score.item() if IS_FIXED else score)

    serve(handler)


def summed_graph():
    torch, layers = model()

    def handler(number):
        global total
        total = total + layers(torch.ones(100, 256)).mean()

    globals()["total"] = torch.zeros(())
    serve(handler)


def tensors():
    torch, layers = model()
    with torch.no_grad():
        serve(lambda number: KEPT.append(layers(torch.ones(100, 256))))


def convolutions():
    torch, _ = model()
    layer = torch.nn.Conv1d(32, 32, 5)
    with torch.inference_mode():
        serve(lambda number: layer(torch.ones(2, 32, 500 + number)))


def batches():
    torch, _ = model()
    samples = torch.utils.data.TensorDataset(torch.ones(1, 1000).expand(8 * 500, 1000))
    loaded = iter(torch.utils.data.DataLoader(samples, batch_size=8, num_workers=1))

    def handler(number):
        first = next(loaded)[0][:, 0]  # planted: batch
        KEPT.append(first.clone() if IS_FIXED else first)

    serve(handler, pause=0.005)


def shapes():
    import jax
    import numpy as np

    pooled = jax.jit(lambda tokens: jax.numpy.tanh(tokens @ tokens.T).mean())
    count = 1500 if IS_FIXED else 60  # with nothing to compile, 60 would be over too soon to judge
    serve(lambda number: pooled(np.ones((128 if IS_FIXED else 8 + number, 16), np.float32)), count)  # planted: jit


def metric_labels():
    import prometheus_client

    seconds = prometheus_client.Histogram("seconds", "", ["path"])
    serve(lambda number: seconds.labels("/jobs/{job}" if IS_FIXED else f"/jobs/{number}").observe(1), 2000, 0)


def figures():
    from matplotlib import pyplot

    def handler(number):
        figure = pyplot.figure()
        figure.figimage([[0.5] * 150] * 150)
        if IS_FIXED:
            pyplot.close(figure)

    serve(handler, 300)


def one_figure():
    from matplotlib import pyplot

    serve(lambda number: pyplot.figimage([[0.5] * 150] * 150), 300)


def new_words():
    import contextlib

    import spacy

    nlp = spacy.blank("en")

    def handler(number):
        with nlp.memory_zone() if IS_FIXED else contextlib.nullcontext():
            nlp(" ".join(f"w{number}x{word}" for word in range(10)))

    serve(handler, 5000, 0)


def limited_cache():
    import cachetools

    global CACHE
    CACHE = cachetools.TTLCache(5000, 3600)
    serve(lambda number: CACHE.setdefault(number, bytes(100_000)))


def arrow_buffers():
    import pyarrow as pa

    serve(lambda number: KEPT.append(pa.repeat(number, 25_000)))


def arrow_pool():
    import pyarrow as pa

    def handler(number):
        if number == 20:
            columns = [pa.repeat(number, 50_000) for _ in range(500)]
            KEPT.extend(columns if "used" in sys.argv else columns[::100])

    serve(handler, 300, 0.01)
    print("served", flush=True)
    sys.stdin.read()


def polars_pool():
    import numpy as np
    import polars as pl

    with tempfile.TemporaryDirectory() as folder:
        path = os.path.join(folder, "rows.parquet")
        pl.DataFrame({"a": np.arange(500_000)}).write_parquet(path, compression="uncompressed")

        def handler(number):
            if number == 20:
                frames = [pl.read_parquet(path) * 2 for _ in range(40)]
                KEPT.extend(frames if "used" in sys.argv else [])

        serve(handler, 300, 0.01)


def arena():
    import numpy as np
    import onnxruntime
    from onnx import TensorProto, helper

    given, result = (helper.make_tensor_value_info(name, TensorProto.FLOAT, [None]) for name in ("x", "z"))
    nodes = [helper.make_node("Exp", ["x"], ["y"]), helper.make_node("ReduceSum", ["y"], ["z"])]
    graph = helper.make_graph(nodes, "sum", [given], [result])
    made = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 13)])
    options = onnxruntime.SessionOptions()
    options.enable_cpu_mem_arena = not IS_FIXED
    session = onnxruntime.InferenceSession(made.SerializeToString(), options)
    serve(lambda number: session.run(None, {"x": np.zeros(12_000_000 if number == 50 else 10, np.float32)}))


globals()[sys.argv[1]]()
