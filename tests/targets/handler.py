"""A TorchServe handler. A request whose body is `keep` leaks, and one whose body is `fail` leaks and raises."""

import os

import torch

KEPT = []
layer = torch.nn.Linear(256, 256)


def handle(batch, context):
    if batch is None:
        return None
    for request in batch:
        if request["body"] in (b"keep", b"fail"):
            KEPT.append(torch.ones(10_000))  # planted: handler
        if request["body"] == b"fail":
            raise ValueError
    with torch.no_grad():
        layer(torch.ones(len(batch), 256))
    return [str(os.getpid())] * len(batch)
