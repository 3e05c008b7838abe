"""Blocks from before an attach, or from a gap, have no rows. A full cache that replaces them looks like growth."""

from math import inf

import numpy as np

from ..capture.header import Kind
from ..capture.image import Array
from .kept import Kept, weights

_JUDGED_SHARE = 1 / 8
"""A leak must grow in its last quarter, which less than this of its bytes cannot fake."""


def is_turnover(kept: Kept, survivors: Array) -> bool:
    return _since_attach(kept, survivors) or _since_gap(kept, survivors)


def _replacements(kept: Kept, index: int) -> float:
    """Growth after its gaps that resident memory did not follow. It may have taken unrecorded blocks' place."""
    process, samples = kept.capture.processes[index], kept.capture.watched.samples
    samples, rows = samples[samples["pid"] == process.pid], kept.capture.rows
    rows = rows[(rows["process"] == index) & (rows["kind"] <= Kind.MMAP)]
    gaps = [gap for gap in process.gaps if gap.end < inf]
    replaced = 0.0
    for gap, until in zip(gaps, [*(gap.start for gap in gaps[1:]), kept.serving.stop[index]], strict=True):
        born, died = ((rows[name] >= gap.end) & (rows[name] <= until) for name in ("born", "died"))
        resident = (samples["anonymous"] + samples["swap"])[(samples["time"] >= gap.end) & (samples["time"] <= until)]
        rise = max(resident[-1] - resident[0], 0) if len(resident) else 0
        replaced += max(weights(rows[born]).sum() - weights(rows[died]).sum() - rise, 0)
    return min(replaced, sum(gap.missed_bytes for gap in gaps))


def _since_gap(kept: Kept, survivors: Array) -> bool:
    """True when half of what these rows gained after a gap may be replacements."""
    after_gap = replaced = 0.0
    for index in np.unique(kept.process[survivors]).tolist():
        gaps = kept.capture.processes[index].gaps
        if gaps and gaps[0].end < inf:
            later = survivors[(kept.process[survivors] == index) & (kept.born[survivors] >= gaps[0].end)]
            after_gap += kept.weight[later].sum()
            # Only the heap can be held against resident memory.
            replaced += (
                _replacements(kept, index) if kept.family[survivors[0]] == 0 else sum(gap.missed_bytes for gap in gaps)
            )
    return bool(after_gap > _JUDGED_SHARE * kept.weight[survivors].sum() and replaced > after_gap / 2)


def _since_attach(kept: Kept, survivors: Array) -> bool:
    """True when neither resident memory nor the allocator's own count rose by half of what these rows hold."""
    capture = kept.capture
    if capture.manifest.mode != "attach" or kept.family[survivors[0]] != 0:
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
