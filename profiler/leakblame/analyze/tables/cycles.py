"""Counts load and unload cycles: times that a process's live bytes rose by much and fell again."""

import numpy as np

from ...capture.format.layout import Kind
from ...capture.model import Capture
from ...sizes import MIB
from ..evidence import Cycles
from .serving import Serving

_BINS = 2048
"""The number of equal spans of time in which a process's level is measured."""
_LEAST_CYCLES = 3
"""The fewest swings that show a repeated load and unload."""
_MOST_CYCLES = 200
"""More swings than this are taken for ordinary work, and not for loads."""
_SWING_SHARE = 0.6
"""A rise or fall counts if it is over this share of the largest fall, so that temporary buffers do not."""
_LEAST_SWING = 8 * MIB
"""Smaller swings are too small to be the loading of a model."""


def loads(capture: Capture, serving: Serving, index: int) -> list[float]:
    """When each of the process's whole cycles rose. Empty if the swings are too small, too few or too many.
    A fall would mark a cycle less well: it may be seen as a load frees its temporary copy, or only at the unload."""
    rows = capture.rows
    mine = (rows["process"] == index) & (rows["kind"] <= Kind.MMAP)
    weight = rows["size"][mine] * rows["scale"][mine]
    span = serving.started[index], max(serving.stop[index], serving.started[index] + 1e-3)
    born, died = (np.histogram(rows[name][mine], _BINS, span, weights=weight)[0] for name in ("born", "died"))
    level = np.cumsum(born - died)
    swing = _SWING_SHARE * float((np.maximum.accumulate(level) - level).max())
    if swing < _LEAST_SWING:
        return []
    cycles, extreme, rising, rose = [], 0.0, False, 0.0
    for time, value in zip(np.linspace(*span, _BINS + 1)[1:], level.tolist(), strict=True):
        extreme = max(extreme, value) if rising else min(extreme, value)
        if abs(value - extreme) > swing:
            if rising:
                cycles.append(rose)
            extreme, rising, rose = value, not rising, float(time)
    return cycles if _LEAST_CYCLES <= len(cycles) <= _MOST_CYCLES else []


def cycles_of(capture: Capture, serving: Serving, index: int, size: float) -> Cycles | None:
    """The process's count of cycles, with `size` spread over them.
    None if anything marks requests: under traffic, such swings have other causes."""
    if any(process.requests for process in capture.processes) or not size:
        return None
    count = len(loads(capture, serving, index))
    return Cycles(count, size / count) if count else None
