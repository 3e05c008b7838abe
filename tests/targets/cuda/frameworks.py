"""python frameworks.py NAME, on a real GPU. Every fourth request keeps 1 MiB."""

import sys

import leakblame

KEPT, SIZE = [], 1 << 20

if sys.argv[1].startswith("cupy"):
    import cupy

    cupy.cuda.set_allocator(None)
    cupy.cuda.set_pinned_memory_allocator(None)
else:
    import torch

make = {
    "cupy_pinned": lambda: cupy.cuda.alloc_pinned_memory(SIZE),
    "cupy_device": lambda: cupy.cuda.alloc(SIZE),
    "torch_pinned": lambda: torch.empty(SIZE, dtype=torch.uint8, pin_memory=True),
    "torch_device": lambda: torch.empty(SIZE, dtype=torch.uint8, device="cuda"),
}.get(sys.argv[1])

if make:
    make()
    for number in range(1000):
        with leakblame.request(f"req-{number}", "embed"):
            if number % 4 == 0:
                KEPT.append(make())
else:
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        (torch.ones(512, 512, device="cuda") @ torch.ones(512, 512, device="cuda")).sum().item()
    print(sum(event.device_type == torch.autograd.DeviceType.CUDA for event in profile.events()))
