"""Blocks from before an attach, or from a gap, have no rows. A full cache that replaces them looks like growth."""

from math import inf

import numpy as np

from ....capture.format.image import Array
from ....capture.format.layout import Kind
from ...tables.lifetimes import Lifetimes, weights
from ..case import Case
from ..decide import Note
from ..judge import Judge

_LEAST_SAMPLES = 8
"""The fewest samples of the process's totals from which their noise is estimated."""
_JUDGED_SHARE = 1 / 8
"""A gap casts doubt only if over this share of the bytes came after it. A smaller share could not fake the late growth
that a leak needs."""
_CONFIRMING_SHARE = 0.5
"""After an attach, the process's totals confirm a leak if they rose by this share of its bytes."""
_REPLACED_SHARE = 0.5
"""Growth after a gap is doubted if over this share of it may have replaced blocks that were not recorded."""


def inspect(judge: Judge, case: Case) -> Note | None:
    if case.verdict != "leak" or not len(survivors := judge.leaked(case)):
        return None
    shortfall, noise = _shortfall_since_attach(judge.lifetimes, survivors)
    return Note.MAY_REPLACE_UNSEEN if shortfall > noise or _since_gap(judge.lifetimes, survivors) else None


def is_unconfirmed(lifetimes: Lifetimes, survivors: Array) -> bool:
    """Whether the process's totals fell short of these rows' growth since the attach, if only within their noise."""
    return _shortfall_since_attach(lifetimes, survivors)[0] > 0


def _gained(rows: Array, start: float, end: float) -> float:
    born, died = ((rows[name] >= start) & (rows[name] <= end) for name in ("born", "died"))
    return max(float(weights(rows[born]).sum() - weights(rows[died]).sum()), 0)


def _replacements(lifetimes: Lifetimes, index: int) -> float:
    """The bytes that the process's rows gained after its gaps without a matching rise in resident memory. Those blocks
    may have replaced unrecorded ones."""
    process, samples = lifetimes.capture.processes[index], lifetimes.capture.watched.samples
    samples, rows = samples[samples["pid"] == process.pid], lifetimes.capture.rows
    rows = rows[(rows["process"] == index) & (rows["kind"] <= Kind.MMAP)]
    gaps = [gap for gap in process.gaps if gap.end < inf]
    replaced = 0.0
    for gap, until in zip(gaps, [*(gap.start for gap in gaps[1:]), lifetimes.serving.stop[index]], strict=True):
        seen = samples[(samples["time"] >= gap.end) & (samples["time"] <= until)]
        resident, whole = seen["anonymous"] + seen["swap"], _gained(rows, gap.end, until)
        # Samples may cover only a part of that time, which then stands for the rest.
        if len(seen) and (meanwhile := _gained(rows, seen["time"][0], seen["time"][-1])) > 0:
            whole *= 1 - max(resident[-1] - resident[0], 0) / meanwhile
        replaced += max(whole, 0)
    return min(replaced, sum(gap.missed_bytes for gap in gaps))


def _since_gap(lifetimes: Lifetimes, survivors: Array) -> bool:
    """Whether much of what these rows gained after a gap may only have replaced unrecorded blocks."""
    after_gap = replaced = 0.0
    for index in np.unique(lifetimes.process[survivors]).tolist():
        gaps = lifetimes.capture.processes[index].gaps
        if gaps and gaps[0].end < inf:
            later = survivors[(lifetimes.process[survivors] == index) & (lifetimes.born[survivors] >= gaps[0].end)]
            after_gap += lifetimes.weight[later].sum()
            # Only the heap can be checked against resident memory. For other kinds, all missed bytes may be replaced.
            replaced += (
                _replacements(lifetimes, index)
                if lifetimes.family[survivors[0]] == 0
                else sum(gap.missed_bytes for gap in gaps)
            )
    total = lifetimes.weight[survivors].sum()
    return bool(after_gap > _JUDGED_SHARE * total and replaced > _REPLACED_SHARE * after_gap)


def _swing(samples: Array, level: Array) -> float:
    """How far temporary buffers move `level` around its trend, from the 10th percentile to the 90th."""
    if len(samples) < _LEAST_SAMPLES:
        return 0.0
    time = samples["time"] - samples["time"][0]
    low, high = np.percentile(level - np.polyval(np.polyfit(time, level, 1), time), [10, 90])
    return float(high - low)


def _shortfall_since_attach(lifetimes: Lifetimes, survivors: Array) -> tuple[float, float]:
    """Returns how far the process's totals fell short of confirming these rows' growth, and the noise in that, in
    bytes.

    The totals are resident memory and the allocator's own count, and the larger rise is used. Each rise is the
    difference of two readings, which include whatever temporary buffers were alive at those moments.
    """
    capture = lifetimes.capture
    if capture.manifest.mode != "attach" or lifetimes.family[survivors[0]] != 0:
        return 0, 0
    small = survivors[lifetimes.kind[survivors] == Kind.PYTHON]
    block = lifetimes.weight[small].sum() / (lifetimes.weight[small] / lifetimes.size[small]).sum() if len(small) else 0
    rise = noise = 0.0
    for index in np.unique(lifetimes.process[survivors]).tolist():
        process = capture.processes[index]
        if not process.attached:
            return 0, 0  # it started under the shim, which has seen all of its frees
        samples = capture.watched.samples[capture.watched.samples["pid"] == process.pid]
        samples = samples[samples["time"] >= process.started]
        # A detach is noted first, and then has its own sample taken.
        samples = samples[: np.searchsorted(samples["time"], lifetimes.serving.stop[index], "right") + process.detached]
        resident = samples["anonymous"] + samples["swap"]
        noise += max(_swing(samples, resident), _swing(samples, samples["heap"] + samples["python"]))
        rise += max(
            float(resident[-1] - resident[0]) if len(resident) else 0.0,
            max(process.heap_growth, 0) + process.block_growth * block,
        )
    return float(_CONFIRMING_SHARE * lifetimes.weight[survivors].sum() - rise), noise
