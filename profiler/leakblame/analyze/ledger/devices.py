"""Recorded GPU memory, against what NVML reports."""

from typing import NamedTuple

import numpy as np

from ...capture.header import Kind
from ...capture.model import Capture, Flag
from ..tables.serving import Serving


class DeviceUse(NamedTuple):
    recorded_bytes: int
    nvml_bytes: int | None
    nvml_scope: str | None
    """`processes`, or `devices` when NVML names none of ours, as in a container."""


def device_use(capture: Capture, serving: Serving) -> DeviceUse | None:
    """At the end of serving. NVML's figure is higher by each context's own few hundred MiB."""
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
