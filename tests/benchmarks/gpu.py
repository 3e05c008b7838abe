"""gpu: a PyTorch inference loop on a real GPU: bare, recorded, and with PyTorch's own history of allocations."""

from . import speed

HISTORY = "_record_memory_history"


def main(scratch):
    speed.TOOLS[HISTORY] = speed.with_settings("MEMORY_HISTORY=1"), "tensors; both kinds of frame"
    speed.WORKLOADS["gpu"] = (lambda wrap, _: speed.loop(wrap, "gpu"), 500, 10, ["bare", "leakblame", HISTORY])
    speed.main(scratch, "gpu")
