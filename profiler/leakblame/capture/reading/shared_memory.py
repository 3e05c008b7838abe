"""Joins the shim's events and the watcher's scans into segments, and makes a row for each time that one grew.

A segment is identified by its device and inode, so it counts once however many processes map it.
"""

import bisect
from math import inf
from typing import Any

import numpy as np

from ..format.image import Array
from ..format.layout import Event, Flag, Kind
from ..model import ROW, Capture, Segment

Key = tuple[int, int]

_LEAST_SEEN = 8
"""Scans must have seen this many of a stack's segments to show whether they last."""
_LEAST_LASTING = 0.05
"""If a smaller share of a stack's segments lasted, those may be a few long-lived ones, and none is taken to."""
_COMMON_SIZE = 0.1
"""A size is common if this share of a stack's segments have it."""
_GOLDEN_RATIO = 0.6180339887
"""Its multiples pick an even share of consecutive inodes."""


class _Book:
    def __init__(self, capture: Capture, names: dict[Key, str]) -> None:
        self.capture, self.names = capture, names
        self.segments: dict[Key, Segment] = {}
        self.growth: dict[Key, list[list[Any]]] = {}
        """For each segment, a list of its growths. Each is born, died, size, process, stack, request, step and
        flags."""
        self.last_heard: dict[Key, float] = {}
        self.scanned: set[Key] = set()
        self.filled: dict[Key, float] = {}

    def segment(self, key: Key, time: float, name: str = "") -> Segment:
        if key not in self.segments:
            self.segments[key] = Segment(self.names.get(key, name), *key, born=time)
            self.growth[key] = []
        self.last_heard[key] = time
        return self.segments[key]

    def resize(self, key: Key, time: float, size: int, *cause: int) -> None:
        segment = self.segments[key]
        change, segment.size = size - segment.size, size
        if change > 0:
            self.growth[key].append([time, inf, change, *cause])
        for row in reversed(self.growth[key]) if change < 0 else ():
            if row[1] == inf and change < 0:
                change += row[2]
                row[1] = time
                if change > 0:  # cut in the middle: the lower part lives on
                    self.growth[key].append([row[0], inf, change, *row[3:]])
                    row[2] -= change

    def event(self, time: float, device: int, inode: int, value: int, process: int, type: int, *cause: int) -> None:
        key = device, inode
        segment = self.segment(key, time)
        if type == Event.SHM_UNLINKED:
            segment.unlinked = time
            return
        segment.users.add(self.capture.processes[process].pid)
        if type == Event.SHM_OPENED and value:
            segment.creator, (segment.stack, segment.request, segment.step) = process, cause
            segment.unlinked = time if segment.name.startswith("/memfd:") else inf
        elif type == Event.SHM_SIZED or (type == Event.SHM_MAPPED and value > segment.size):
            if segment.creator < 0 and not segment.size and type == Event.SHM_SIZED:
                segment.creator, (segment.stack, segment.request, segment.step) = process, cause
            self.resize(key, time, value, process, *cause, 0)

    def scan(self, index: int) -> None:
        scan = self.capture.watched.scans[index]
        for state in scan.changed:
            key = state.device, state.inode
            if key not in self.segments and (scan.final or not state.holders):
                continue  # someone else's
            # A scan takes time, so an event just before its entry may be newer than what it saw.
            settled = self.last_heard.get(key, -inf) < scan.time - 0.05
            first_sight = key not in self.scanned
            segment = self.segment(key, scan.time, state.name)
            self.scanned.add(key)
            segment.name, segment.existed = segment.name or state.name, state.existed
            segment.bytes = max(segment.bytes, state.bytes)
            self.filled[key] = min(1.0, state.bytes / max(state.size, 1))
            segment.unlinked = segment.unlinked if state.linked else min(segment.unlinked, scan.time)
            if scan.final:
                segment.outside_holders = state.holders
            else:
                segment.users.update(state.holders)
            if state.size > segment.size or (settled and state.size < segment.size):  # by write(), which is not hooked
                holder = self.capture.process_at(state.holders[0], scan.time) if state.holders else -1
                owner = segment.creator if segment.creator >= 0 else holder
                # What its creator wrote at once belongs to the request that made it.
                fresh = first_sight and not segment.size
                cause = (segment.request, segment.step, 0) if fresh else (-1, 0, Flag.INFERRED)
                self.resize(key, segment.born if fresh else scan.time, state.size, owner, segment.stack, *cause)
        for key in scan.gone:
            if segment_gone := self.segments.get(key):
                segment_gone.died = scan.time

    def _share_that_lasted(self, keys: list[Key], times: list[float]) -> float | None:
        """The share of the older half of these segments that were there at the last scan that saw any of them, or None
        if too few came before that scan to tell. Older ones are used, as a window keeps its newest too."""
        seen = [self.segments[key] for key in keys if key in self.scanned]
        if len(seen) < _LEAST_SEEN:
            return None
        newest = max(segment.born for segment in seen)
        last_scan = times[min(bisect.bisect(times, newest), len(times) - 1)]
        before = [key for key in keys if self.segments[key].born <= newest]
        older = before[: len(before) // 2]
        return sum(key in self.scanned and self.segments[key].died > last_scan for key in older) / len(older)

    def _likely_to_last(self, times: list[float]) -> set[Key]:
        """The same share of each stack's segments as lasted among those that scans could see. A stack may make several
        sorts, such as the fields of a batch, so each common size has a share of its own."""
        by_stack: dict[int, list[Key]] = {}
        for key, segment in self.segments.items():
            by_stack.setdefault(segment.stack, []).append(key)
        lasting: set[Key] = set()
        for keys in by_stack.values():
            if (share := self._share_that_lasted(keys, times) or 0) < _LEAST_LASTING:
                continue
            by_size: dict[int, list[Key]] = {}
            for key in keys:
                by_size.setdefault(self.segments[key].size, []).append(key)
            for alike in by_size.values():
                is_common = len(alike) >= _COMMON_SIZE * len(keys)
                own = (self._share_that_lasted(alike, times) or 0) if is_common else share
                lasting.update(key for key in alike if key[1] * _GOLDEN_RATIO % 1 < own)
        return lasting

    def _last_seen_by_walks(self) -> dict[int, float]:
        """For each segment's inode, the time of the last heap walk that found it."""
        walks = sorted(self.capture.walks, key=lambda walk: walk.time)
        return {
            inode: walk.time for walk in walks for inode in walk.held["key"][walk.held["kind"] == Kind.SHM].tolist()
        }

    def close(self) -> None:
        """Decides when each segment ended. Call it after all events and scans have been added.

        A segment that no scan saw must have gone by the next scan. An unlinked segment cannot outlive its last user.
        """
        times = [scan.time for scan in self.capture.watched.scans]
        finished, lasting = self.capture.watched.finished, self._likely_to_last(times)
        walked = self._last_seen_by_walks()
        for key, segment in self.segments.items():
            heard = max(self.last_heard[key], walked.get(segment.inode, -inf))
            following = bisect.bisect(times, heard + 0.05)
            if key not in self.scanned and (segment.unlinked < inf or following < len(times) or finished < inf):
                # It went some time between its last event and the next scan. If others from its stack lasted, take
                # the later time, because an early end would make a leak look like a plateau.
                latest = times[following] if following < len(times) else finished
                segment.died = latest if key in lasting or segment.inode in walked else heard
            if segment.unlinked < inf:
                users = [self.capture.process_at(pid, heard) for pid in segment.users]
                last_user = max((self.capture.processes[at].ended for at in users if at >= 0), default=inf)
                segment.died = min(segment.died, max(last_user, segment.unlinked))
            segment.unlinked = min(segment.unlinked, segment.died)
            segment.bytes = segment.bytes if key in self.scanned else segment.size


def build(capture: Capture, names: dict[Key, str]) -> tuple[list[Segment], Array]:
    book = _Book(capture, names)
    events = capture.events[
        (capture.events["type"] >= Event.SHM_OPENED) & (capture.events["type"] <= Event.SHM_UNLINKED)
    ]
    scans, scanned = capture.watched.scans, 0
    for event in np.sort(events, order="time").tolist():
        while scanned < len(scans) and scans[scanned].time < event[0]:
            book.scan(scanned)
            scanned += 1
        book.event(*event)
    for index in range(scanned, len(scans)):
        book.scan(index)
    book.close()
    rows = [
        (born, min(died, segment.died), size, index, process, stack, request, 0, 1, Kind.SHM, *marks, 0, step, 0, 0)
        for index, (key, segment) in enumerate(book.segments.items())
        for born, died, size, process, stack, request, step, flags in book.growth[key]
        for marks in [(flags | Flag.PROBED, round(100 * book.filled[key])) if key in book.filled else (flags, 0)]
        if process >= 0
    ]
    return list(book.segments.values()), np.array(rows, ROW)
