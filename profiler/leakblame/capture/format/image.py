"""One process image, as arrays. The structures are those of preload/core/format.h."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from . import layout, older_formats
from .header import Header

Array = NDArray[Any]

ROW: np.dtype[Any] = np.dtype(layout.ROW.for_numpy())
REQUEST: np.dtype[Any] = np.dtype(layout.REQUEST.for_numpy())
LABEL = np.dtype(layout.LABEL.for_numpy())
FORMAT_1_LABEL = np.dtype(older_formats.FORMAT_1_LABEL.for_numpy())
TICK = np.dtype(layout.TICK.for_numpy())
NODE = np.dtype(layout.NODE.for_numpy())
EVENT = np.dtype(layout.EVENT.for_numpy())
PEAK = np.dtype(layout.PEAK.for_numpy())
PEAK_PART: np.dtype[Any] = np.dtype(layout.PEAK_PART.for_numpy())
REQUEST_PEAK = np.dtype(layout.REQUEST_PEAK.for_numpy())


class Text(NamedTuple):
    type: int
    key: int
    number: int
    first: str
    second: str


@dataclass
class Image:
    path: Path
    header: Header
    rows: Array
    requests: Array
    """The records of requests and of steps, in the order of their handles."""
    labels: Array
    ticks: Array
    nodes: Array
    events: Array
    texts: list[Text]
    peaks: list[tuple[np.void, Array]]
    """The process's own figures at each peak, with their parts."""
    request_peaks: Array
    damaged: bool
    is_thinned: bool
    """Whether some of the image's rows were dropped, and the weights of the others raised to make up for them."""


def joined(parts: Sequence[Array], dtype: np.dtype[Any]) -> Array:
    """Concatenates tables of one dtype.
    They are copied as bytes, since numpy would copy structures one field at a time."""
    parts = [part for part in parts if len(part)] or [np.zeros(0, dtype)]
    return parts[0] if len(parts) == 1 else np.concatenate([part.view(np.uint8) for part in parts]).view(dtype)


def blocks(count: int) -> Iterator[slice]:
    """Slices that cover `count` rows, a few thousand at a time.
    Going field by field through a large table is several times faster in pieces that fit the cache."""
    return (slice(start, start + 8192) for start in range(0, count, 8192))


def columns(table: Array, index: Array, *names: str) -> list[Array]:
    found = [np.empty(len(index), table.dtype[name]) for name in names]
    for block in blocks(len(index)):
        part = table.take(index[block])
        for column, name in zip(found, names, strict=True):
            column[block] = part[name]
    return found
