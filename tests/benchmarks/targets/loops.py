"""python loops.py objects|malloc|gpu [LIBRARY]: for each line read, does that many rounds."""

import ctypes
import functools
import json
import os
import sys
import threading

BODY = json.dumps({"inputs": [{"id": at, "text": f"word {at} " * 6, "scores": [at / 7] * 8} for at in range(40)]})


def objects(count):
    for _ in range(count):
        items = json.loads(BODY)["inputs"]
        answers = [{"id": one["id"], "tokens": one["text"].split(), "top": sorted(one["scores"])[:3]} for one in items]
        json.dumps({"outputs": answers})


def malloc(count):
    threads = [threading.Thread(target=ctypes.CDLL(sys.argv[2]).churn, args=(count // 2,)) for _ in range(2)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()


@functools.lru_cache
def on_the_gpu():
    import torch

    if os.environ.get("MEMORY_HISTORY"):
        torch.cuda.memory._record_memory_history(max_entries=100_000)
    return torch, torch.nn.TransformerEncoderLayer(512, 8, batch_first=True, device="cuda").eval()


def gpu(count):
    torch, layer = on_the_gpu()
    with torch.inference_mode():
        for _ in range(count):
            layer(torch.ones(8, 64, 512).pin_memory().cuda(non_blocking=True)).sum().item()


for line in sys.stdin:
    globals()[sys.argv[1]](int(line))
    print("done", flush=True)
