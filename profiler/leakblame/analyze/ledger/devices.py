"""Where each GPU's memory has gone: what was recorded, against what NVML reports."""

from typing import NamedTuple

import numpy as np

from ...capture.format.image import Array
from ...capture.format.layout import Flag, Kind
from ...capture.model import Capture
from ..tables.gpus import Gpu
from ..tables.serving import Serving


class DeviceUse(NamedTuple):
    recorded_bytes: int
    nvml_bytes: int | None
    nvml_scope: str | None
    """`processes`, or `devices` when NVML names none of ours, as in a container."""


def device_use(capture: Capture, serving: Serving) -> DeviceUse | None:
    """The GPU memory in use at the end of serving, by the rows and by NVML.
    NVML's figure is higher by each context's own few hundred MiB."""
    rows = capture.rows[capture.rows["kind"] == Kind.DEVICE]
    rows = rows[rows["flags"] & (Flag.FAILED | Flag.PENDING) == 0]
    end = serving.tree_last if serving.tree_last > 0 else serving.tree_stop
    stop = np.minimum(serving.stop[rows["process"]], end)
    alive = (rows["born"] <= stop) & (rows["died"] > stop) & (serving.stop[rows["process"]] >= end - 1)
    gpu = capture.watched.gpu[capture.watched.gpu["time"] <= end + 0.5]
    ours = gpu[gpu["pid"] > 0]
    figures = ours if len(ours) else gpu
    if not len(rows) and not len(figures):
        return None
    last = figures[figures["time"] == figures["time"].max(initial=0)]
    scope = None if not len(last) else "processes" if len(ours) else "devices"
    return DeviceUse(round(rows["size"][alive].sum()), round(last["used"].sum()) if scope else None, scope)


class GpuLedger(NamedTuple):
    device: int
    uuid: str | None
    total_bytes: int | None
    parts: dict[str, int | None]
    """Bytes by part. With NVML's figure they add up to what it says is in use. A part that cannot be told is None."""


def _serving_at(serving: Serving, time: float) -> Array:
    return np.flatnonzero((serving.started <= time) & (serving.stop >= time - 1))


def _beyond_what_is_recorded(gpu: Gpu, serving: Serving, time: float) -> float | None:
    reported = gpu.reported(time)
    return reported.ours - sum(gpu.use(time, _serving_at(serving, time))) if reported and reported.ours else None


def gpu_ledger(gpu: Gpu, serving: Serving) -> GpuLedger:
    """One GPU's memory by part, at the end of serving. The CUDA contexts' size is taken to be whatever no row explained
    when NVML first listed the server's processes during serving."""
    end = serving.tree_last if serving.tree_last > 0 else serving.tree_stop
    use, reported = gpu.use(end, _serving_at(serving, end)), gpu.reported(end)
    context = others = unexplained = None
    if reported:
        if reported.ours and (beyond := _beyond_what_is_recorded(gpu, serving, end)) is not None:
            figures = gpu.capture.watched.gpu
            named = figures["time"][(figures["device"] == gpu.in_nvml) & (figures["pid"] > 0)]
            start = min(
                named[named >= (serving.tree_first if serving.tree_first < np.inf else 0)].min(initial=end), end
            )
            context = max(min(beyond, _beyond_what_is_recorded(gpu, serving, start) or beyond), 0)
            others = max(reported.used - reported.ours, 0)
        unexplained = reported.used - sum(use) - (context or 0) - (others or 0)
    parts = use._asdict() | {"context": context, "other_processes": others, "unexplained": unexplained}
    total = gpu.total
    rounded = {name: None if size is None else round(size) for name, size in parts.items()}
    return GpuLedger(gpu.number, gpu.uuid or None, round(total) if total else None, rounded)
