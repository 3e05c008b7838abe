"""After an attach only new blocks are seen, so a full cache that replaces its old entries looks like growth."""

import numpy as np

from ..capture.header import Kind
from ..capture.image import Array
from .kept import Kept


def is_turnover(kept: Kept, survivors: Array) -> bool:
    """True when neither resident memory nor the allocator's own count rose by half of what these rows hold."""
    capture = kept.capture
    if capture.manifest.mode != "attach":
        return False
    small = survivors[kept.kind[survivors] == Kind.PYTHON]
    block = kept.weight[small].sum() / (kept.weight[small] / kept.size[small]).sum() if len(small) else 0
    rise = 0.0
    for index in np.unique(kept.process[survivors]).tolist():
        process = capture.processes[index]
        if not process.attached:
            return False  # it started under the shim, which has seen all of its frees
        samples = capture.watched.samples[capture.watched.samples["pid"] == process.pid]
        resident = (samples["anonymous"] + samples["swap"])[samples["time"] >= process.started]
        rise += max(
            float(resident[-1] - resident[0]) if len(resident) else 0.0,
            max(process.heap_growth, 0) + process.block_growth * block,
        )
    return bool(rise < kept.weight[survivors].sum() / 2)
