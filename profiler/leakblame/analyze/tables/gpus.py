"""Each GPU that the server used, and what was on it at any moment.

Processes number their GPUs in their own ways, and NVML in another, so all go by UUID where it is known.
"""

import struct
from collections import defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from ...capture.format.image import Array
from ...capture.format.layout import Event, Flag, Kind
from ...capture.model import Capture

_PINNED = 255
"""The device number that stands for pinned host memory."""
_NVML_LAGS = 0.5
"""An NVML reading up to this many seconds after a moment is still used for that moment."""


class Use(NamedTuple):
    """The server's own use of a GPU, in bytes."""

    tensors: float
    cached: float
    other: float


class Reported(NamedTuple):
    """A GPU's bytes as NVML reports them.
    `ours` is None where it names none of the server's processes, as in a container."""

    used: float
    total: float
    ours: float | None


@dataclass
class Gpu:
    capture: Capture = field(repr=False)
    uuid: str
    numbers: list[tuple[int, int]]
    """The index of each process that used the GPU, with the GPU's device number in that process."""
    in_nvml: int | None = None

    @property
    def number(self) -> int:
        """The GPU's number in the first process that used it."""
        return self.numbers[0][1]

    def has(self, processes: Array, devices: Array) -> Array:
        return np.isin(processes.astype(np.int64) << 8 | devices & 255, [at << 8 | one for at, one in self.numbers])

    def events(self, *types: Event) -> Array:
        events = self.capture.events[np.isin(self.capture.events["type"], types)]
        return np.sort(events[self.has(events["process"], events["a"])], order="time")

    def use(self, time: float, processes: Array) -> Use:
        """What these processes held on the GPU at `time`. Pools count by their own last figures, which are exact."""
        readings, pools = self.events(Event.CACHE, Event.GAUGE), {}
        for reading in readings[(readings["time"] <= time) & np.isin(readings["process"], processes)]:
            pool = reading["a"] >> 8 if reading["type"] == Event.GAUGE else 0
            pools[reading["process"], pool] = reading["b"], reading["c"]
        used, reserved = np.sum([(0, 0), *pools.values()], 0, float)
        rows = self.capture.rows[self.capture.rows["kind"] == Kind.DEVICE]
        rows = rows[self.has(rows["process"], rows["device"]) & np.isin(rows["process"], processes)]
        alive = rows[
            (rows["born"] <= time) & (rows["died"] > time) & (rows["flags"] & (Flag.FAILED | Flag.PENDING) == 0)
        ]
        return Use(used, max(reserved - used, 0), max(alive["size"].sum() - reserved, 0))

    def reported(self, time: float) -> Reported | None:
        figures = self.capture.watched.gpu
        figures = figures[(figures["device"] == self.in_nvml) & (figures["time"] <= time + _NVML_LAGS)]
        last = figures[figures["time"] == figures["time"].max(initial=0)]
        whole, ours = last[last["pid"] == 0], last[last["pid"] > 0]
        if not len(whole):
            return None
        return Reported(float(whole["used"][0]), float(whole["total"][0]), float(ours["used"].sum()) or None)

    @property
    def total(self) -> float | None:
        rooms, reported = self.events(Event.GPU_ROOM), self.reported(np.inf)
        return float(rooms["c"][-1]) if len(rooms) else reported.total if reported else None


def find_gpus(capture: Capture) -> list[Gpu]:
    rows, events = capture.rows, capture.events
    rows = rows[np.isin(rows["kind"], (Kind.DEVICE, Kind.POOLED)) & (rows["flags"] & Flag.FAILED == 0)]
    readings = events[np.isin(events["type"], (Event.CACHE, Event.GAUGE, Event.GPU_ROOM))]
    keys = np.union1d(rows["process"] << 8 | rows["device"], readings["process"] << 8 | readings["a"] & 255)
    uuids = {
        (process, number): struct.pack("<qq", first, second).hex()
        for process, number, first, second in events[events["type"] == Event.GPU][["process", "a", "b", "c"]].tolist()
    }
    by_name = defaultdict(list)
    for place in (divmod(key, 256) for key in keys.tolist() if key & 255 != _PINNED):
        by_name[uuids.get(place, place[1])].append(place)
    found = [Gpu(capture, name if isinstance(name, str) else "", places) for name, places in by_name.items()]
    known, listed = capture.watched.gpu_uuids, np.unique(capture.watched.gpu["device"])
    for gpu in found:
        if gpu.uuid and gpu.uuid in known:
            gpu.in_nvml = known.index(gpu.uuid)
        elif len(found) == len(listed) == 1 and not (gpu.uuid and any(known)):
            gpu.in_nvml = int(listed[0])
    return sorted(found, key=lambda gpu: gpu.number)
