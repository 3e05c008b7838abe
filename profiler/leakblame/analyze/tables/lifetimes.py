"""The rows that outlived their request, with the weight, label and certainty that each is judged by."""

import enum
import functools
import re
from math import inf

import numpy as np

from ...capture.format.image import Array, columns
from ...capture.format.layout import Flag, Kind, Outcome
from ...capture.model import Capture
from . import shared_steps
from .blame import Blame
from .endings import may_have_been_killed
from .pages import Pages
from .pools import pinned_expansions, pool_expansions
from .serving import Serving

# Kinds that may be one cause, and so one finding, share a family.
FAMILIES = {
    Kind.HEAP: 0,
    Kind.PYTHON: 0,
    Kind.MMAP: 0,
    Kind.PINNED: 1,
    Kind.DEVICE: 2,
    Kind.SHM: 3,
    Kind.SHM_POOL: 4,
    Kind.TENSORS: 5,
    Kind.POOLED: 6,
}
HOST_BLOCKS = Kind.HEAP, Kind.PYTHON, Kind.MMAP, Kind.PINNED
ON_THE_HOST = *HOST_BLOCKS, Kind.SHM
ON_THE_GPU = Kind.DEVICE, Kind.TENSORS, Kind.POOLED
KIND_NAMES = {
    **{kind: kind.name.lower() for kind in Kind},
    Kind.SHM_POOL: "shm",
    Kind.TENSORS: "device",
    Kind.POOLED: "device",
}

_LONG_REQUEST = 0.25
"""A request that lasts over this share of the run is a stream. Its blocks are judged by the clock, as if no request had
made them."""
_LEAST_STREAM_SECONDS = 2
"""A stream must also last this long, so that ordinary requests in a short run are not taken for streams."""
_LEAST_KILLED_STREAM_SECONDS = 10
"""The same for several that were in flight at a kill. Near its limit a server is slow, and its requests' peaks are no
leak."""
_REQUESTS_FOR_STREAMS = 16
"""In a process with fewer requests, each is a large share of the run, so only unfinished ones can be streams."""
_STALE_AFTER_REQUESTS = 64
"""If an ended request's context still allocates after this many more requests have ended, it belongs to a long-lived
task, and its rows are not counted against the request."""
_STALE_AFTER_SECONDS = 1
"""The same limit in seconds, for when traffic is light."""
_POOL_MODULES = re.compile(r"onnxruntime|/lib(gomp|iomp|omp|tbb|torch|c10|tensorflow|openblas|scipy_openblas)[^/]*$")
_LEAST_SURE_GUESSES = 8
"""A line's guessed rows all get one label only if this many were made while a single request was in flight."""
_AGREEING_GUESSES = 0.9
"""This share of those rows must also agree on the label."""
TIME_TO_TOUCH = 0.2
"""A new block or mapping is given this many seconds to be filled before a reading of its resident bytes is believed."""


class Grade(enum.IntEnum):
    """How a row is tied to its request. docs/verdicts.md describes these under `attribution`."""

    NONE = 0
    DIRECT = 1
    BATCH = 2
    INFERRED = 3


def weights(rows: Array) -> Array:
    return np.asarray(rows["size"] * rows["scale"])


class Lifetimes:
    """A table of the rows that outlived their request, with an array for each column.
    `index` has each row's place in the capture's rows."""

    def __init__(self, capture: Capture, serving: Serving, blame: Blame) -> None:
        self.capture, self.serving, self.blame = capture, serving, blame
        rows = capture.rows
        family_of = np.array([FAMILIES.get(kind, -1) for kind in Kind])
        self.shared = shared = shared_steps.Shared(capture, serving, blame.site_of)
        process = rows["process"]
        request, stream = self._requests(rows, shared.request)
        # A hung request is treated as if it had ended when it began, so that all that it holds counts.
        ended = np.append(np.where(serving.is_hung, capture.requests["began"], capture.requests["ended"]), -inf)[
            request
        ]
        chosen = (family_of[rows["kind"]] >= 0) & (rows["flags"] & (Flag.FAILED | Flag.PENDING) == 0)
        # This also leaves out what requests in flight hold.
        chosen &= (rows["died"] > ended) & (ended <= serving.stop[process]) & (rows["born"] <= serving.stop[process])
        self.index = np.flatnonzero(chosen & ~pool_expansions(capture))
        self.request, ended = request[self.index], ended[self.index]
        self.stream = stream[self.index]
        """For each row, the long-running request that made it, or -1. Such rows have -1 in `request`."""
        self.process, self.stack, self.kind, self.flags, self.born, self.died, self.size, scale = columns(
            rows, self.index, "process", "stack", "kind", "flags", "born", "died", "size", "scale"
        )
        self.step, self.chance = rows["step"][self.index], shared.chance[self.index]
        """A row from a shared step is assigned to one of the step's requests. `chance` is how likely that is to be
        right."""
        self.keeper = self._keepers()
        """For each row, the process that keeps the block. A segment may be kept by a process that did not make it."""
        self.family, self.site = family_of[self.kind].astype(np.int8), blame.site_of[self.stack]
        self.weight, self.scale = self.size * scale, scale
        self.untouched = self._discount_untouched()
        self.variance = self.weight**2 * (1 - 1 / scale) if scale.max(initial=1) > 1 else np.zeros(len(scale))
        self.when = np.maximum(self.born, ended)
        """For each row, the time that places it among the requests: its request's end, or its birth if that is
        later."""
        self._grade()
        until = np.where(self.request >= 0, serving.last[self.process], serving.holding[self.process])
        self.survives = self.died > until
        self.start_up = (self.request < 0) & (self.born <= serving.ready[self.process]) | blame.importing[self.stack]
        self.start_up &= (self.family == 0) | (self.request < 0)
        # leakblame's own tables are bounded, so leave them out. Keep recyclable objects, as Python may have handed them
        # on to the server.
        self.start_up |= blame.is_ours[self.stack] & (self.family == 0) & (self.flags & Flag.RECYCLABLE == 0)
        self.start_up |= self.born < capture.since

    @functools.cached_property
    def longest_life(self) -> Array:
        """For each site, the longest lifetime in seconds of any block that was freed while serving."""
        freed = np.flatnonzero(~self.survives & ~self.blame.importing[self.stack])
        longest = np.zeros(len(self.blame.sites))
        np.maximum.at(longest, self.site[freed], self.died[freed] - self.born[freed])
        return longest

    def level(self, rows: Array, times: Array, weight: Array | None = None, died: Array | None = None) -> Array:
        """The bytes that these rows held at each of the `times`, which must be in order. `weight` and `died`, if given,
        stand in for those columns."""
        weight, died = (self.weight if weight is None else weight)[rows], (self.died if died is None else died)[rows]
        gained, lost = (
            np.bincount(np.searchsorted(times, at), weight, len(times) + 1) for at in (self.born[rows], died)
        )
        return np.asarray(np.cumsum(gained - lost)[:-1], float)

    def _keepers(self) -> Array:
        keepers = np.array([segment.keeper for segment in self.capture.segments], int)
        if not (keepers >= 0).any():
            return self.process
        found, shared = self.process.copy(), np.flatnonzero(self.kind == Kind.SHM)
        others = keepers[self.capture.rows["address"][self.index[shared]]]
        found[shared] = np.where(others >= 0, others, found[shared])
        return found

    def _requests(self, rows: Array, request: Array) -> tuple[Array, Array]:
        """Returns two arrays with an entry for each row: the request that it counts against, and the stream that made
        it. Either is -1 where there is none. `request` is changed in place."""
        requests, serving = self.capture.requests, self.serving
        process = requests["process"]
        lasted = np.minimum(requests["ended"], serving.stop[process]) - requests["began"]
        counts = np.array([one.requests for one in self.capture.processes], int)
        span = serving.stop[process] - serving.first[process]
        is_cut_off = np.array([*map(may_have_been_killed, self.capture.processes)], bool)[process]
        is_cut_off &= requests["outcome"] == 0
        least = np.where(is_cut_off & (is_cut_off.sum() > 1), _LEAST_KILLED_STREAM_SECONDS, _LEAST_STREAM_SECONDS)
        long = lasted > np.maximum(_LONG_REQUEST * span, least)
        long &= (counts[process] >= _REQUESTS_FOR_STREAMS) | (requests["outcome"] == 0)
        is_streamed = np.append(long & ~serving.is_hung, False)[request]
        piled = np.flatnonzero(np.append(serving.is_hung, False)[request])
        request_age = rows["born"][piled] - requests["began"][request[piled]]
        is_streamed[piled] = request_age > serving.overdue_age[request[piled]]
        stream = np.where(is_streamed & (rows["flags"] & (Flag.GUESSED | Flag.INFERRED) == 0), request, -1)
        request[is_streamed] = -1
        guessed = np.flatnonzero((rows["flags"] & Flag.GUESSED != 0) & (request >= 0))
        stacks, inverse = np.unique(rows["stack"][guessed], return_inverse=True)
        in_pool = np.array([self._in_pool_thread(stack) for stack in stacks.tolist()], bool)
        request[guessed[~in_pool[inverse]]] = -1
        late = np.flatnonzero((rows["flags"] & Flag.INFERRED != 0) & (request >= 0))
        order = np.sort(requests["ended"])
        since = np.searchsorted(order, rows["born"][late]) - np.searchsorted(order, requests["ended"][request[late]])
        seconds_since = rows["born"][late] - requests["ended"][request[late]]
        stale = (since > _STALE_AFTER_REQUESTS) | (seconds_since > _STALE_AFTER_SECONDS)
        request[late[np.isin(request[late], request[late[stale]])]] = -1
        return request, stream

    def _in_pool_thread(self, stack: int) -> bool:
        return any(_POOL_MODULES.search(frame.module) for frame in self.capture.stacks.path(stack)[:8])

    def _grade(self) -> None:
        requests = self.capture.requests
        steps = self.capture.steps.table
        self.outcome = np.maximum(np.append(requests["outcome"], 0), Outcome.OK).astype(np.int8)[self.request]
        self.outcome[np.append(self.serving.is_hung, False)[self.request]] = Outcome.IN_FLIGHT
        self.label = np.append(requests["label"], -1)[self.request].astype(np.int32)
        self.grade = np.where(steps["count"][self.step] > 1, Grade.BATCH, Grade.DIRECT)
        self.grade[steps["is_guessed"][self.step]] = Grade.INFERRED
        self.grade[self.flags & (Flag.INFERRED | Flag.GUESSED | Flag.RECYCLABLE) != 0] = Grade.INFERRED
        self.is_pool_expansion = pinned_expansions(self.capture, self.kind, self.stack)
        """For each row, whether it is an expansion of a pool of pinned memory. The request that found the pool empty
        may not be the one that used it up."""
        self.grade[self.is_pool_expansion] = Grade.INFERRED
        self.grade[self.request < 0] = Grade.NONE
        # A pool thread's request is a guess, but a safe one if only one request was in flight. Where those rows agree
        # on a label, the line's other guessed rows get it too.
        guessed = np.flatnonzero((self.flags & Flag.GUESSED != 0) & (self.request >= 0))
        for site in np.unique(self.site[guessed]):
            members = guessed[self.site[guessed] == site]
            sure = self.label[members[self.flags[members] & Flag.ALONE != 0]]
            labels, counts = np.unique(sure, return_counts=True)
            if len(sure) >= _LEAST_SURE_GUESSES and counts.max() >= _AGREEING_GUESSES * len(sure):
                self.label[members] = labels[counts.argmax()]

    def _discount_untouched(self) -> Array:
        """Takes the part of each mapping that is not resident off its weight. Returns the bytes taken off each row."""
        untouched = np.zeros(len(self.index))
        mapped = np.flatnonzero(self.kind == Kind.MMAP)
        mine = self.capture.rows[self.index[mapped]]
        touched = np.where(mine["flags"] & Flag.PROBED, mine["resident"] / 100, np.nan)
        newest = {one.pid: one for snapshot in self.capture.watched.snapshots for one in snapshot.processes}
        for one in newest.values():
            seen = mine["process"] == self.capture.process_at(one.pid, one.time)
            seen &= (mine["born"] < one.time - TIME_TO_TOUCH) & (mine["died"] > one.time)
            measured = Pages(one.pieces).resident(mine["address"][seen], mine["size"][seen]) / mine["size"][seen]
            touched[seen] = np.fmax(touched[seen], np.minimum(measured, 1))
        # One that was never measured is taken to be like the others from its stack.
        _, stack = np.unique(mine["stack"], return_inverse=True)
        known = ~np.isnan(touched)
        total, count = (np.bincount(stack, values, len(mapped)) for values in (np.where(known, touched, 0), known))
        touched = np.where(known, touched, np.where(count, total / np.maximum(count, 1), 1)[stack])
        untouched[mapped] = self.weight[mapped] * (1 - touched)
        self.weight -= untouched
        return untouched
