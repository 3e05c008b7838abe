"""python reloads.py onnx|tensorflow MODEL [leak]: loads and unloads a model, on long-lived threads."""

import gc
import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor

runtime, path = sys.argv[1:3]
KEPT = []

if runtime == "onnx":
    import onnxruntime

    load = onnxruntime.InferenceSession
else:
    os.environ["TF_ENABLE_ONEDNN_OPTS"] = "0"  # oneDNN's pool would keep the weights' memory from malloc
    import tensorflow

    load = tensorflow.saved_model.load


def cycle():
    model = load(path)
    if "leak" in sys.argv:
        KEPT.append(bytearray(b"x") * (16 << 20))  # planted: reload
    time.sleep(0.2)
    del model
    gc.collect()


threads = [ThreadPoolExecutor(1) for _ in range(8)]
for thread in threads:
    thread.submit(cycle).result()
    time.sleep(0.2)
time.sleep(float(sys.argv[-1]) if sys.argv[-1].isdigit() else 2)
