"""gpu: a PyTorch inference loop on a real GPU: bare, recorded, and with PyTorch's own history of allocations."""

from . import speed, tools, workloads

HISTORY = "_record_memory_history"


def main(scratch):
    tools.TOOLS[HISTORY] = tools.with_settings("MEMORY_HISTORY=1"), "tensors; both kinds of frame"
    workloads.WORKLOADS["gpu"] = (lambda wrap, _: workloads.loop(wrap, "gpu"), 500, 10, ["bare", "leakblame", HISTORY])
    speed.main(scratch, "gpu")
