"""python frameworks.py NAME, on a real GPU. Unless it is healthy or runs out, every fourth request keeps 1 MiB."""

import contextlib
import random
import sys
from concurrent.futures import ThreadPoolExecutor

import leakblame

KEPT, SIZE, NAME = [], 1 << 20, sys.argv[1]


def serve(handler, threads=1, count=1000):
    def one(number):
        with contextlib.suppress(RuntimeError), leakblame.request(f"req-{number}", "embed"):
            handler(number)

    handler(1)
    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(one, range(count)))


def keeping(make, work=lambda: None, leaks=True):
    def handler(number):
        work()
        if leaks and number % 4 == 0:
            KEPT.append(make())

    return handler


def tensor(size=SIZE):
    return torch.empty(size, dtype=torch.uint8, device="cuda")  # planted: tensor


def inference(compiled=False):
    """With inputs of many lengths."""
    layer = torch.nn.TransformerEncoderLayer(256, 4, batch_first=True, device="cuda").eval()
    layer = torch.compile(layer, dynamic=True) if compiled else layer

    def work():
        with torch.inference_mode():
            layer(torch.ones(4, random.randrange(8, 256), 256, device="cuda")).sum().item()

    return work


def replaying():
    graph, numbers = torch.cuda.CUDAGraph(), torch.ones(SIZE, device="cuda")
    with torch.cuda.graph(graph):
        numbers += numbers * 0
    return graph.replay


def profile():
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA], profile_memory=True) as profiled:
        (torch.ones(512, 512, device="cuda") @ torch.ones(512, 512, device="cuda")).sum().item()
    print(sum(event.device_type == torch.autograd.DeviceType.CUDA for event in profiled.events()))


def on_cue():
    tensor()
    print("ready", flush=True)
    input()
    serve(keeping(tensor))
    print("done", flush=True)
    input()


def share_of_the_gpu(share):
    return int(share * torch.cuda.mem_get_info()[1])


def cupy_without_pool():
    cupy.cuda.set_allocator(None)
    serve(keeping(lambda: cupy.cuda.alloc(SIZE)))


if NAME.startswith("cupy"):
    import cupy
elif NAME == "jax":
    import jax
else:
    import torch

{
    "cupy": lambda: serve(keeping(lambda: cupy.empty(SIZE, "u1"), lambda: cupy.ones(9).sum().item())),
    "cupy_without_pool": cupy_without_pool,
    "cupy_pinned": lambda: serve(keeping(lambda: cupy.cuda.alloc_pinned_memory(SIZE))),
    "jax": lambda: serve(keeping(lambda: jax.numpy.ones(SIZE, "u1").block_until_ready(), lambda: jax.numpy.ones(9))),
    "torch_pinned": lambda: serve(keeping(lambda: torch.empty(SIZE, dtype=torch.uint8, pin_memory=True))),
    "torch": lambda: serve(keeping(tensor, inference()), threads=4),
    "compiled": lambda: serve(keeping(tensor, inference(compiled=True))),
    "graph": lambda: serve(keeping(tensor, replaying())),
    "healthy": lambda: serve(keeping(None, inference(), leaks=False), threads=4, count=4000),
    "events": lambda: serve(lambda number: KEPT.append(torch.cuda.current_stream().record_event())),
    "full_by_leak": lambda: serve(keeping(lambda: tensor(share_of_the_gpu(0.01)))),
    "full_by_request": lambda: serve(lambda number: number == 500 and tensor(share_of_the_gpu(1.5))),
    "spike": lambda: serve(lambda number: tensor(1024 * SIZE if number == 500 else SIZE)),
    "profiler": profile,
    "on_cue": on_cue,
}[NAME]()
