"""Thins a process's events and its ticks, which are the running totals of its requests."""

import bisect
from typing import NamedTuple

import numpy as np

from ..format.image import Array
from ..format.layout import Event
from .spacing import slot

_TICK_SLICES, _EVENT_SLICES = 512, 64
_NEWEST_EVENTS = 1000
_SIZES_OF_A_SEGMENT = 32


class Wanted(NamedTuple):
    """The segments and processes whose events must be kept: the segments that the watcher knows of, and the processes
    that still have a file."""

    inodes: list[int]
    pids: list[int]


def _last_of_each(keys: Array) -> Array:
    """The index of the last occurrence of each distinct key, in ascending order."""
    return np.asarray(np.sort(len(keys) - 1 - np.unique(keys[::-1], return_index=True)[1]))


def _ends_a_slot(values: Array, slices: float) -> Array:
    """A mask that selects the first value, and the last value in each slot. The values must be in ascending order."""
    rising, is_kept, at = values.tolist(), np.arange(len(values)) == 0, 0
    start, now = rising[0], rising[-1]
    while at < len(rising):
        power, number = slot(rising[at], start, now, slices)
        at = bisect.bisect_left(rising, start + (number + 1 << power), at + 1)
        is_kept[at - 1] = True
    return np.asarray(is_kept)


def thin_ticks(ticks: Array, detail: float = 1) -> Array:
    """Keeps the ticks at fewer moments, spread evenly both over time and over the requests served. The totals at the
    moments that are kept stay exact."""
    if not len(ticks):
        return ticks
    moments, moment_of = np.unique(ticks["time"], return_inverse=True)
    order = np.argsort(ticks["label"], kind="stable")
    totals = (ticks["ok"] + ticks["error"] + ticks["aborted"]).astype(float)[order]
    gains = np.where(np.diff(ticks["label"][order], prepend=-1) != 0, totals, np.diff(totals, prepend=0))
    served = np.cumsum(np.bincount(moment_of[order], gains.clip(0, 1e12))).astype(np.int64)
    by_traffic = _ends_a_slot(served, _TICK_SLICES * detail)
    kept = np.flatnonzero(_ends_a_slot(moments, _TICK_SLICES * detail) | by_traffic)
    moved_to = kept[np.searchsorted(kept, moment_of)]
    places = _last_of_each(moved_to.astype(np.int64) << 32 | ticks["label"])
    fewer = ticks[places]
    fewer["time"] = moments[moved_to[places]]
    return fewer


def _of_lasting_segments(events: Array, inodes: Array) -> Array:
    """The indices of the events to keep for the segments with these inodes. Each segment keeps its first and last event
    of each type, and a few of its changes of size in between."""
    places = np.flatnonzero(np.isin(events["b"], inodes))
    places = places[np.lexsort((events["type"][places], events["b"][places]))]
    kinds = events[places][["b", "type"]]
    _, first, inverse, counts = np.unique(kinds, return_index=True, return_inverse=True, return_counts=True)
    rank, count = np.arange(len(places)) - first[inverse], counts[inverse]
    stride = np.where(kinds["type"] == Event.SHM_SIZED, count // _SIZES_OF_A_SEGMENT + 1, count)
    return np.asarray(places[(rank % stride == 0) | (rank == count - 1)])


def thin_events(events: Array, wanted: Wanted, detail: float = 1) -> Array:
    """Keeps the newest events of each type, a spread of earlier ones, and those about the segments and processes in
    `wanted`."""
    is_kept = np.zeros(len(events), bool)
    of_segments = (events["type"] >= Event.SHM_OPENED) & (events["type"] <= Event.SHM_UNLINKED)
    for type in np.unique(events["type"][~of_segments]).tolist():
        places = np.flatnonzero(events["type"] == type)
        is_kept[places[-round(_NEWEST_EVENTS * detail) :]] = True
        if type in (Event.REAPED, Event.SIGNALLED):
            is_kept[places[np.isin(events["a"][places], wanted.pids)][-_NEWEST_EVENTS:]] = True
        else:
            is_kept[places[_ends_a_slot(events["time"][places], _EVENT_SLICES * detail)]] = True
    places = np.flatnonzero(of_segments)
    # A segment's events stay or go together.
    newest = events["b"][places[-round(4 * _NEWEST_EVENTS * detail) :]]
    lasting = np.append(newest, np.array(wanted.inodes, np.uint64))
    is_kept[places[_of_lasting_segments(events[places], lasting)]] = True
    return np.asarray(events[is_kept])
