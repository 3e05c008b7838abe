"""Memory that follows the number of open connections, such as each WebSocket's buffers and compressor."""

import numpy as np

from ....capture.format.image import Array
from ....capture.format.layout import Flag, Outcome
from ....capture.labels import is_websocket
from ...holders.matching import NONE
from ...stats.trend import SETTLED
from ..case import Case
from ..decide import Note
from ..judge import Judge

_LEAST_ROWS = 4
_ONE_EACH = 0.2
"""A holder has an item for each connection if the two counts are within this share of each other."""
_ALL_THERE = 0.98
_GOES_ON = 0.5
"""Memory is not the connections' if it rose at over this share of its pace once they had stopped rising."""
_CLOSE_ENOUGH = 0.08
"""The level, as a share of its last, may stray this far from the count of connections, beyond its sampling noise."""
_NOISE = 1.6
"""That noise is this over the root of the number of samples, which chance exceeds about once in a hundred."""


def _may_be_theirs(judge: Judge, case: Case, rows: Array) -> bool:
    """What an HTTP request leaves or hangs on to is its own, unless its holder has one item for each connection. A
    server keeps a connection's last request."""
    lifetimes, connections, weight = judge.lifetimes, judge.connections, judge.lifetimes.weight[rows]
    is_http = np.array([not is_websocket(label) for label in lifetimes.capture.labels] + [False])
    if weight[is_http[lifetimes.label[rows]]].sum() < weight.sum() / 2:
        return True
    if (number := judge.holder_of(case)) == NONE or (lifetimes.outcome[rows] == Outcome.IN_FLIGHT).mean() > 0.5:
        return False
    seen = judge.holders.newest_sightings(number)
    open_then = np.mean([np.interp(one.time, connections.times, connections.count) for one in seen])
    return bool(abs(sum(one.held_by.items or 0 for one in seen) - open_then) <= _ONE_EACH * open_then)


def _pace_once_level(times: Array, count: Array, level: Array) -> float | None:
    """How fast the level rose after the count had stopped, as a share of its pace before. None if that was brief."""
    begun, stopped = (int(np.argmax(count >= share * count.max())) for share in (1 - _ALL_THERE, _ALL_THERE))
    rising, resting = times[stopped] - times[begun], times[-1] - times[stopped]
    if resting < SETTLED * (rising + resting) or not level[stopped]:
        return None
    return float((level[-1] - level[stopped]) / resting / (level[stopped] / max(rising, 1e-3)))


def inspect(judge: Judge, case: Case) -> Note | None:
    lifetimes, connections = judge.lifetimes, judge.connections
    pid = lifetimes.capture.processes[lifetimes.process[case.rows[0]]].pid
    if not connections.have_risen or pid not in connections.pids:
        return None
    times, count = connections.times[: connections.peak + 1], connections.count[: connections.peak + 1]
    rows = case.rows[(lifetimes.born[case.rows] <= times[-1]) & (lifetimes.died[case.rows] > times[-1])]
    if len(rows) < _LEAST_ROWS or not _may_be_theirs(judge, case, rows):
        return None
    level = lifetimes.level(case.rows, times)
    distance = np.abs(level / max(level[-1], 1) - (count - count[0]) / (count[-1] - count[0])).max()
    pace, held_by = _pace_once_level(times, count, level), judge.held_by(case)
    if distance > _CLOSE_ENOUGH + _NOISE / np.sqrt(len(rows)) or (pace or 0) > _GOES_ON:
        return None
    if connections.closed_at is None:
        # Any two steady rises look alike. Only their stopping together shows more.
        is_theirs = pace is not None and held_by.container == "Task"
        return Note.FREED_WITH_CONNECTIONS if is_theirs else Note.FOLLOWS_CONNECTIONS
    is_let_go = lifetimes.died[rows] < lifetimes.serving.stop[lifetimes.process[rows]]
    is_let_go |= (lifetimes.flags[rows] & Flag.COLLECTED != 0) | (held_by.status == "garbage")
    return Note.FREED_WITH_CONNECTIONS if lifetimes.weight[rows[is_let_go]].sum() > level[-1] / 2 else None
