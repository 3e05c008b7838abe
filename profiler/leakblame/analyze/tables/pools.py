"""Pools whose own use is recorded: Triton's regions and PyTorch's CUDA caches."""

import numpy as np

from ...capture.header import Kind
from ...capture.image import Array
from ...capture.model import Capture


def pool_steps(capture: Capture) -> Array:
    """The rows by which such a pool grew. The request behind a step may be innocent, and the use inside tells more."""
    rows = capture.rows
    steps = np.zeros(len(rows), bool)
    special = np.flatnonzero(rows["kind"] >= Kind.DEVICE)
    kind, address, process = (rows[name][special] for name in ("kind", "address", "process"))
    watched = set(address[kind == Kind.SHM_POOL].tolist())
    regions = [at for at, segment in enumerate(capture.segments) if segment.inode in watched]
    steps[special[(kind == Kind.SHM) & np.isin(address, regions)]] = True
    device = special[(kind == Kind.DEVICE) & np.isin(process, process[kind == Kind.TENSORS])]
    for stack in np.unique(rows["stack"][device]).tolist():
        if any("libc10_cuda" in frame.module for frame in capture.stacks.path(stack)[-6:]):
            steps[device[rows["stack"][device] == stack]] = True
    return steps
