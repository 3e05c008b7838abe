"""Decides which stop signals ended a process's serving.

Shutdown frees the very globals that leaked, so nothing after such a signal is judged. But a JVM survives SIGQUIT, and
any server may ignore a signal. A signal therefore counts only if an exit follows, and the process did not go on
growing. A process that grew but also freed older memory may have been shutting down, so there the signal counts and the
growth is reported.
"""

import signal
from collections import defaultdict
from math import inf

import numpy as np

from ...sizes import KIB, MIB
from ..format.image import Array
from ..format.journal import LONGEST_SHUTDOWN
from ..format.layout import Event, Kind
from ..model import Capture, Process

_STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGQUIT)
"""The signals with which a supervisor or a user asks a server to shut down."""
_FIRST_SECONDS = 2
"""A shutdown allocates mostly at its start, for its own imports and threads. That start lasts this many seconds."""
_FIRST_ALLOWANCE = 8 * MIB
"""The most that a shutdown may grow in all. A process that grows more after a signal may still be serving."""
_LATER_ALLOWANCE = 256 * KIB
"""The most that a shutdown may grow after `_FIRST_SECONDS`, when it should only be freeing memory."""
_RELEASED_SHARE = 1 / 16
"""A process that grew after a signal counts as shutting down only if it also freed older memory, of at least this share
of that growth."""
_BINS = 256


def _change(rows: Array, start: float, end: float) -> float:
    born, died = ((rows[name] > start) & (rows[name] <= end) for name in ("born", "died"))
    return float((rows["size"] * rows["scale"] * (born.astype(int) - died)).sum())


def _highest_rise(rows: Array, start: float, end: float) -> float:
    weight = rows["size"] * rows["scale"]
    born, died = (np.histogram(rows[name], _BINS, (start, end), weights=weight)[0] for name in ("born", "died"))
    return float((np.cumsum(born - died) + died).max())


def _growth_past_allowance(rows: Array, samples: Array, start: float, end: float) -> float:
    """The bytes that the process gained from `start` to `end`, or 0 if that is no more than a shutdown takes."""
    if (net := _change(rows, start, end)) > _FIRST_ALLOWANCE:
        return net
    if (net := _change(rows, start + _FIRST_SECONDS, end)) > _LATER_ALLOWANCE:
        return net
    first, last = np.searchsorted(samples["time"], [start, end], "right") - 1
    if not 0 <= first < last:
        return 0.0
    # Check memory that has no rows too, such as a JVM's heap. The rows' highest rise is subtracted, because a buffer
    # that was allocated and freed may still be resident.
    resident = samples["anonymous"] + samples["shared"]
    unseen = float(resident[last] - resident[first]) - _highest_rise(rows, start, end)
    return unseen if unseen > _FIRST_ALLOWANCE else 0.0


def _first_heeded(capture: Capture, index: int, times: list[float], rows: Array) -> float:
    """The earliest of the signals' `times` after which the process was shutting down, or infinity if there is none. It
    works back from the exit, and stops at a signal after which the process kept growing."""
    process, samples = capture.processes[index], capture.watched.samples
    if process.running or process.detached or process.replaced_by_exec:
        return inf
    ended = min(process.ended, capture.end)
    rows, samples = rows[rows["process"] == index], samples[samples["pid"] == process.pid]
    heeded = inf
    for time in sorted((time for time in times if time <= ended), reverse=True):
        until = min(heeded, process.stopping, ended)
        if ended - time > LONGEST_SHUTDOWN:
            break
        if growth := _growth_past_allowance(rows, samples, time, until):
            released = -_change(rows[rows["born"] <= time], time, until)
            if released < max(_LATER_ALLOWANCE, growth * _RELEASED_SHARE):
                break
            process.growth_after_stop += growth
        heeded = time
    return heeded


def _alive_at(process: Process, time: float) -> bool:
    return process.started < time <= process.ended


def settle(capture: Capture) -> None:
    """Sets `stopping` and `told_to_stop`. The processes' ends and the capture's must be known."""
    watched, times_of = capture.watched, defaultdict(list)
    for sent in watched.stop_signals:
        for index, process in enumerate(capture.processes):
            if process.stopping == sent.time and sent.number:
                process.stopping = process.ended  # in format 1 the recorder wrote the signal's time there
            if _alive_at(process, sent.time):
                times_of[index].append(sent.time)
    for time, pid, number in capture.events[capture.events["type"] == Event.SIGNALLED][["time", "a", "b"]].tolist():
        if number in _STOP_SIGNALS and (index := capture.process_at(pid, time)) >= 0:
            times_of[index].append(time)
    if not times_of:
        return
    first, rows = min(map(min, times_of.values())), capture.rows
    rows = rows[
        ((rows["born"] > first) | ((rows["died"] > first) & (rows["died"] < inf))) & (rows["kind"] <= Kind.PYTHON)
    ]
    detach, heeded = watched.detach, {}
    for index, times in times_of.items():
        process = capture.processes[index]
        heeded[index] = detach if detach in times else _first_heeded(capture, index, times, rows)
        if heeded[index] <= process.stopping and heeded[index] < inf:
            process.stopping, process.told_to_stop = heeded[index], True
    for sent in watched.stop_signals:
        told = (index for index, times in times_of.items() if sent.time in times)
        if all(heeded[index] <= sent.time or capture.processes[index].replaced_by_exec for index in told):
            watched.stopping = min(watched.stopping, sent.time)
