"""Counts load and unload cycles: times that a process's live bytes rose by much and fell again."""

import numpy as np

from ..capture.header import Kind
from ..capture.model import Capture
from ..sizes import MIB, format_size
from .finding import Finding
from .serving import Serving

_BINS = 2048
_LEAST_CYCLES, _MOST_CYCLES = 3, 200
_LEAST_SWING = 8 * MIB


def unloads(capture: Capture, serving: Serving, index: int) -> list[float]:
    """When each cycle ended."""
    rows = capture.rows
    mine = (rows["process"] == index) & (rows["kind"] <= Kind.MMAP)
    weight = rows["size"][mine] * rows["scale"][mine]
    span = serving.started[index], max(serving.stop[index], serving.started[index] + 1e-3)
    born, died = (np.histogram(rows[name][mine], _BINS, span, weights=weight)[0] for name in ("born", "died"))
    level = np.cumsum(born - died)
    swing = 0.6 * float((np.maximum.accumulate(level) - level).max())
    cycles, extreme, rising = [], 0.0, True
    for time, value in zip(np.linspace(*span, _BINS + 1)[1:], level.tolist() * (swing >= _LEAST_SWING), strict=False):
        extreme = max(extreme, value) if rising else min(extreme, value)
        if abs(value - extreme) > swing:
            cycles += [float(time)] * rising
            extreme, rising = value, not rising
    return cycles if _LEAST_CYCLES <= len(cycles) <= _MOST_CYCLES else []


def add_rate(capture: Capture, serving: Serving, finding: Finding, index: int) -> None:
    """Only where nothing marks requests: under traffic, such swings have other causes."""
    marked = any(process.requests for process in capture.processes)
    if not marked and finding.bytes and (cycles := len(unloads(capture, serving, index))):
        finding.facts |= {"cycles": cycles, "bytes_per_cycle": round(finding.bytes / cycles)}
        finding.details.append(
            f"That is {format_size(finding.bytes / cycles)} for each of {cycles} load and unload cycles."
        )
