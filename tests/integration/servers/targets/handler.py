"""A TorchServe handler. A request whose body is `keep` leaks, and one whose body is `fail` leaks and raises."""

import os
import sys

import torch

KEPT = []
layer = torch.nn.Linear(256, 256)


def handle(batch, context):
    if batch is None:
        return None
    if batch[0]["body"] == b"seen":
        frame = sys._getframe()
        while not hasattr(service := frame.f_locals.get("self"), "predict"):
            frame = frame.f_back
        methods = [service.predict, type(service).predict]
        return [[type(context).__name__, sorted(vars(context)), *(f"{type(one)} {one.__name__}" for one in methods)]]
    for request in batch:
        if request["body"] in (b"keep", b"fail"):
            KEPT.append(torch.ones(10_000))  # planted: handler
        if request["body"] == b"fail":
            raise ValueError
    with torch.no_grad():
        layer(torch.ones(len(batch), 256))
    return [str(os.getpid())] * len(batch)
