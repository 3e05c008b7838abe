"""`limit` for a GPU that ran out of memory, and how long a leak on one has left."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from ...capture.format.image import Array
from ...capture.format.layout import Event, Kind
from ...sizes import GIB
from ..evidence import GpuFull, TimeLeft
from ..finding import MOST_REQUESTS, Amount, Finding
from ..ledger.devices import gpu_ledger
from ..peak_evidence import Peak
from ..peaks.account import Accounts
from ..peaks.shortage import as_shortage, find_cause
from ..tables import blame
from ..tables.gpus import Gpu
from ..tables.lifetimes import ON_THE_GPU, Lifetimes, weights
from ..tables.serving import Serving

_AMPLE_ROOM = 0.15
"""If this share of the GPU would still have been free, the allocation was refused for another reason."""
_LARGEST_CONTEXT = GIB
"""The most that a process's own CUDA context is taken to use. Only unexplained use beyond it is put down to others."""
_ROOM_IS_READ_WITHIN = 1.0
"""A reading of the GPU's free memory belongs to a failure if it came within this many seconds after it."""


def _free_then(gpu: Gpu, time: float) -> float | None:
    rooms = gpu.events(Event.GPU_ROOM)
    rooms = rooms[(rooms["b"] >= 0) & (rooms["time"] >= time) & (rooms["time"] < time + _ROOM_IS_READ_WITHIN)]
    reported = gpu.reported(time)
    return float(rooms["b"][0]) if len(rooms) else reported.total - reported.used if reported else None


def _state(gpu: Gpu, serving: Serving, failure: np.void, leaks: list[Finding], peak: Peak) -> GpuFull:
    capture, time = gpu.capture, float(failure["born"])
    # The pool's figures are logged just after the row.
    readings = gpu.events(Event.CACHE)
    readings = readings[(readings["process"] == failure["process"]) & (readings["time"] >= time)]
    read_at = float(readings["time"][0]) if failure["kind"] == Kind.POOLED and len(readings) else time
    users = np.array([at for at, _ in gpu.numbers if serving.started[at] <= time <= capture.processes[at].ended], int)
    own, free = gpu.use(read_at, np.array([failure["process"]])), _free_then(gpu, time)
    ours, total = sum(gpu.use(read_at, users)), gpu.total
    return GpuFull(
        process=capture.processes[failure["process"]],
        device=int(failure["device"]),
        time=time,
        times=1,
        total=total,
        free=free,
        in_use=own.tensors + own.other,
        cached=own.cached,
        others=max(total - free - sum(own) - _LARGEST_CONTEXT, 0) if total and free is not None else 0,
        others_are_ours=bool(total and free is not None and ours - sum(own) > (total - free - sum(own)) / 2),
        leaked=sum(leak.bytes for leak in leaks if capture.processes[failure["process"]].pid in leak.pids),
        peak=peak,
    )


def _cause(state: GpuFull, asked: float) -> str:
    """It is `quota` if there seemed to be ample room, and `too-small` if no use stands out."""
    missing, scale = asked - (state.free or 0), state.total or state.in_use + state.cached + asked
    if missing < -_AMPLE_ROOM * scale:
        return find_cause(state.peak, state.leaked, scale) or "quota"
    others = {"fragmentation": state.cached, "other-process": state.others}
    return find_cause(state.peak, state.leaked, scale, missing, others) or "too-small"


def find_full_gpus(
    gpus: list[Gpu],
    accounts: Callable[[Gpu], Accounts],
    serving: Serving,
    failed: Array,
    leaks: list[Finding],
) -> Iterator[Finding]:
    """A finding for each GPU that ran out, about its first failure. The server may have caught it and gone on."""
    for gpu in gpus:
        if not len(mine := failed[gpu.has(failed["process"], failed["device"])]):
            continue
        capture, first = gpu.capture, mine[0]
        peak = accounts(gpu).at_failure(first)
        state = _state(gpu, serving, first, [leak for leak in leaks if leak.kind == "device"], peak)
        reason = _cause(state, first["size"])
        peak = as_shortage(peak, reason, max(peak.bytes - first["size"], state.in_use))
        requests = list(dict.fromkeys(mine["request"][mine["request"] >= 0].tolist()))[:MOST_REQUESTS]
        label = capture.requests["label"][first["request"]] if first["request"] >= 0 else -1
        stack = capture.stacks.path(int(first["stack"]))
        yield Finding(
            verdict="limit",
            reason=reason,
            evidence=replace(state, peak=peak, times=round(mine["scale"].sum())),
            kind="device",
            pids=(state.process.pid,),
            amount=Amount.exactly(first["size"]),
            label=capture.labels[label] if label >= 0 else None,
            requests=tuple(map(capture.request_id, requests)),
            stack=tuple(blame.shown(stack)),
            site=blame.site_of(stack),
        )


def with_time_left(gpus: list[Gpu], lifetimes: Lifetimes, leak: Finding) -> Finding:
    """Adds to a GPU leak the time left on the GPU where its processes have gained most. Other findings are returned as
    they are. Memory that a pool has cached counts as free."""
    if leak.kind != "device" or leak.verdict != "leak" or not leak.rate.per_second:
        return leak
    capture = lifetimes.capture
    gained = lifetimes.survives & ~lifetimes.start_up & np.isin(lifetimes.kind, ON_THE_GPU)
    rows = capture.rows[lifetimes.index[gained]]
    rows = rows[np.isin(rows["process"], [at for at, one in enumerate(capture.processes) if one.pid in leak.pids])]
    shares = [weights(rows[gpu.has(rows["process"], rows["device"])]).sum() for gpu in gpus]
    if not sum(shares) or not (ledger := gpu_ledger(gpus[int(np.argmax(shares))], lifetimes.serving)).total_bytes:
        return leak
    room = ledger.total_bytes - sum(size or 0 for part, size in ledger.parts.items() if part != "cached")
    rate = leak.rate.per_second * max(shares) / sum(shares)
    return replace(leak, time_left=TimeLeft(float(max(room, 0) / rate), "gpu", ledger.total_bytes))
