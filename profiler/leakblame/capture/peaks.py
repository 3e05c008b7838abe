"""What the shims kept of the tree's peaks and of each request's own. preload/core/format.h says what the fields
mean."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from .format import image
from .format.image import Array, Image

_LARGEST = 1 << 50
"""More bytes than this can only be damage."""
_FIGURES = "height", "level", "resident", "shared", "inherited", "in_flight"
_SUMS = "count", "bytes", "size", "nanoseconds", "dispersion", "left", "most_bytes", "most_size"

# `device` is the process's own number for a GPU, or -1 for the host.
READING = np.dtype(
    [
        *[(name, "f8") for name in ("time", *_FIGURES)],
        *[(name, "i4") for name in ("process", "device", "place")],
        ("is_alone", "?"),
    ]
)
"""One process's figures at one peak."""
PART = np.dtype(
    [
        *[(name, "f8") for name in ("time", "bytes", "age", "life_left", "spread")],
        *[(name, "i4") for name in ("process", "device", "place", "stack", "request", "step", "rows", "flags")],
    ]
)
"""Blocks that were alive at the peak at `time`, and have been freed."""
CELL = np.dtype(
    [
        *[(name, "f8") for name in _SUMS],
        *[(name, "i4") for name in ("process", "device", "label")],
        *[(name, "?") for name in ("is_step", "has_one_size")],
    ]
)
"""A cell in the histogram of requests' own peaks."""


@dataclass
class Peaks:
    readings: Array = field(default_factory=lambda: np.zeros(0, READING))
    parts: Array = field(default_factory=lambda: np.zeros(0, PART))
    cells: Array = field(default_factory=lambda: np.zeros(0, CELL))


def _sound(values: Array) -> Array:
    return np.asarray(np.nan_to_num(values.astype(float)).clip(0, 1e19))


def of_image(
    read: Image, index: int, label_of: Array, seconds: Callable[[Array], Array], link: Callable[[Array, Array], Array]
) -> Peaks:
    """`link` fills in a table's process, request and stack, and returns the step of each record."""
    readings, parts = np.zeros(len(read.peaks), READING), []
    for reading, (peak, raw) in zip(readings, read.peaks, strict=True):
        for name in _FIGURES:
            reading[name] = peak[name] if peak[name] < _LARGEST else 0
        reading["time"], reading["process"] = seconds(np.array([peak["time"]]))[0], index
        reading["device"], reading["place"], reading["is_alone"] = (
            int(peak["pool"]) - 1,
            peak["place"],
            peak["is_alone"],
        )
        raw = raw[raw["bytes"] < _LARGEST]
        parts.append(part := np.zeros(len(raw), PART))
        for name in ("bytes", "age", "life_left", "spread", "rows", "flags"):
            part[name] = _sound(raw[name])
        for name in ("time", "device", "place"):
            part[name] = reading[name]
        part["step"] = link(part, raw)
    raw = read.request_peaks
    raw = raw[(raw["count"] > 0) & (raw["count"] < _LARGEST) & (_sound(raw["most_bytes"]) < _LARGEST)]
    cells = np.zeros(len(raw), CELL)
    for name in (*_SUMS, "is_step", "has_one_size"):
        cells[name] = _sound(raw[name])
    cells["process"], cells["device"] = index, raw["pool"].astype(int) - 1
    cells["label"] = label_of.take(raw["label"], mode="clip")
    return Peaks(readings, image.joined(parts, PART), cells)


def joined(several: Sequence[Peaks]) -> Peaks:
    tables = (("readings", READING), ("parts", PART), ("cells", CELL))
    return Peaks(*(image.joined([getattr(one, name) for one in several], dtype) for name, dtype in tables))
