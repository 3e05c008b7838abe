"""Memory that follows the number of open connections, such as each WebSocket's buffers and compressor."""

import numpy as np

from ....capture.format.image import Array
from ....capture.format.layout import Flag
from ..case import Case
from ..decide import Note
from ..judge import Judge

_LEAST_ROWS = 4
_CLOSE_ENOUGH = 0.08
"""The level, as a share of its last, may stray this far from the count of connections, beyond its sampling noise."""
_NOISE = 1.6
"""That noise is this over the root of the number of samples, which chance exceeds about once in a hundred."""


def _are_not_of_http_requests(judge: Judge, rows: Array) -> bool:
    """What an HTTP request leaves or hangs on to is its own, however many clients are connected."""
    lifetimes = judge.lifetimes
    is_http = np.array([not label.startswith("WEBSOCKET ") for label in lifetimes.capture.labels] + [False])
    return bool(lifetimes.weight[rows[is_http[lifetimes.label[rows]]]].sum() < lifetimes.weight[rows].sum() / 2)


def inspect(judge: Judge, case: Case) -> Note | None:
    lifetimes, connections = judge.lifetimes, judge.connections
    if (
        not connections.have_risen
        or lifetimes.capture.processes[lifetimes.process[case.rows[0]]].pid not in connections.pids
    ):
        return None
    times, count = connections.times[: connections.peak + 1], connections.count[: connections.peak + 1]
    rows = case.rows[(lifetimes.born[case.rows] <= times[-1]) & (lifetimes.died[case.rows] > times[-1])]
    if len(rows) < _LEAST_ROWS or not _are_not_of_http_requests(judge, rows):
        return None
    level = lifetimes.level(case.rows, times)
    distance = np.abs(level / max(level[-1], 1) - (count - count[0]) / (count[-1] - count[0])).max()
    if distance > _CLOSE_ENOUGH + _NOISE / np.sqrt(len(rows)):
        return None
    held_by = judge.held_by(case)
    if connections.closed_at is None:
        return Note.FREED_WITH_CONNECTIONS if held_by.container == "Task" else Note.FOLLOWS_CONNECTIONS
    is_let_go = lifetimes.died[rows] < lifetimes.serving.stop[lifetimes.process[rows]]
    is_let_go |= (lifetimes.flags[rows] & Flag.COLLECTED != 0) | (held_by.status == "garbage")
    return Note.FREED_WITH_CONNECTIONS if lifetimes.weight[rows[is_let_go]].sum() > level[-1] / 2 else None
