"""Pools whose own use is recorded: Triton's regions and PyTorch's CUDA caches."""

from collections.abc import Iterator

import numpy as np

from ..capture.header import Kind
from ..capture.image import Array
from ..capture.model import Capture, Event
from ..sizes import MIB, format_size
from .finding import Finding

_LEAST_CACHED = 64 * MIB
_PINNED = 255  # in place of a device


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


def find_cached_blocks(capture: Capture) -> Iterator[Finding]:
    """PyTorch holds much more than its tensors use, and has come to since its first requests."""
    gauges = capture.events[capture.events["type"] == Event.GAUGE]
    for index, device in sorted(set(gauges[["process", "a"]].tolist())):
        mine = np.sort(gauges[(gauges["process"] == index) & (gauges["a"] == device)], order="time")
        used, reserved = int(mine["b"][-1]), int(mine["c"][-1])
        idle = reserved - used
        if idle - int(mine["c"][0] - mine["b"][0]) < max(_LEAST_CACHED, reserved / 4):
            continue
        pinned = device == _PINNED
        where = "of pinned memory" if pinned else f"on GPU {device}"
        yield Finding(
            *("retention", "pinned" if pinned else "device", capture.processes[index].pid, idle),
            summary=f"PyTorch's cache holds {format_size(idle)} {where} that no tensor uses",
            details=[f"It has reserved {format_size(reserved)}, and tensors use {format_size(used)}."],
            advice=(
                "Reuse one pinned buffer: each size is rounded up to a power of two and kept."
                if pinned
                else "Set PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True, or call torch.cuda.empty_cache() when idle."
            ),
            reason="cached",
            facts={"allocator": "pytorch", "allocated_bytes": used, "reserved_bytes": reserved},
        )
