"""gpu: a PyTorch inference loop on a real GPU, bare and recorded."""

from . import speed


def main(scratch):
    speed.WORKLOADS["gpu"] = (lambda wrap, _: speed.loop(wrap, "gpu"), 500, 10, ["bare", "leakblame"])
    speed.main(scratch, "gpu")
