"""Steps of work that several requests shared, such as batches, and which requests were in each."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from .format.image import Array
from .format.layout import RequestFlag

# `first` and `count` give a step's part of the members. `request` indexes the capture's requests.
STEP = np.dtype([("first", "i8"), ("count", "i4"), ("is_guessed", "?"), ("is_open", "?")])
MEMBER = np.dtype([("request", "i4"), ("is_first", "?"), ("is_last", "?")])


@dataclass
class Steps:
    """A capture's shared steps and their members. Step 0 means no step. Only steps that left a block are known."""

    table: Array = field(default_factory=lambda: np.zeros(1, STEP))
    members: Array = field(default_factory=lambda: np.zeros(0, MEMBER))

    def members_of(self, steps: Array) -> tuple[Array, Array]:
        """Lists the members of all the given steps. Returns two arrays with an item for each member: the index of its
        step in `steps`, and its MEMBER record."""
        counts = self.table["count"][steps]
        places = np.repeat(np.arange(len(steps)), counts)
        within = np.arange(len(places)) - np.repeat(np.cumsum(counts) - counts, counts)
        return places, self.members[self.table["first"][steps][places] + within]


def positions(handles: Array, wanted: Array) -> Array:
    """The position of each of `wanted` in `handles`, which must be in order; -1 for one that is not there."""
    if not len(handles):
        return np.full(wanted.shape, -1)
    at = np.minimum(np.searchsorted(handles, wanted), len(handles) - 1)
    return np.where(handles[at] == wanted, at, -1)


class ImageSteps:
    """One image's records, split into requests and steps. A member's `request` is an index into this image's
    requests."""

    def __init__(self, records: Array, format: int) -> None:
        is_step = records["flags"] & RequestFlag.STEP != 0
        self.requests = records[~is_step]
        self.request_handles = np.ascontiguousarray(self.requests["handle"])
        self.discarded_handles = self.request_handles[self.requests["flags"] & RequestFlag.DISCARDED != 0]
        if format == 1:
            self._from_batches()
        else:
            self._from_lists(records[is_step])

    def _from_batches(self) -> None:
        """Builds the steps of format 1, in which each request is in only one step. A request's `step` is the handle of
        the first request in its batch, and the rows name that handle."""
        batched = np.flatnonzero(self.requests["step"])
        self.requests["steps"] = 1
        self.handles, steps = np.unique(self.requests["step"][batched], return_inverse=True)
        self.table, members = np.zeros(len(self.handles), STEP), np.ones(len(batched), MEMBER)
        members["request"] = batched
        self._list(steps, members)

    def _from_lists(self, lists: Array) -> None:
        heads = lists[lists["step"] == 0]
        self.handles, self.table = np.ascontiguousarray(heads["handle"]), np.zeros(len(heads), STEP)
        self.table["is_guessed"], self.table["is_open"] = heads["flags"] & RequestFlag.GUESSED, heads["outcome"] == 0
        step_handles = np.where(lists["step"], lists["step"], lists["handle"])
        listed = np.ascontiguousarray(lists["id"]).view("<u8").reshape(len(lists), lists["id"].itemsize // 8)
        requests, steps = positions(self.request_handles, listed), positions(self.handles, step_handles)
        record, place = np.nonzero((requests >= 0) & (steps >= 0)[:, None])
        members = np.zeros(len(record), MEMBER)
        members["request"] = requests[record, place]
        members["is_first"] = lists["label"][record] >> place & 1
        members["is_last"] = self.requests["step"][members["request"]] == step_handles[record]
        self._list(steps[record], members)

    def _list(self, steps: Array, members: Array) -> None:
        self.members = members[np.argsort(steps, kind="stable")]
        self.table["count"] = np.bincount(steps, minlength=len(self.table))
        self.table["first"] = np.cumsum(self.table["count"]) - self.table["count"]

    def resolve(self, handles: Array) -> tuple[Array, Array]:
        """The indices of the request and of the step that each handle names, or -1. For a step's handle, the request is
        the step's first member. A discarded request has no count to measure against, so it is not named."""
        requests, steps = positions(self.request_handles, handles), positions(self.handles, handles)
        requests[positions(self.discarded_handles, handles) >= 0] = -1
        if len(self.members):
            steps[np.append(self.table["count"], 0)[steps] == 0] = -1
            requests[steps >= 0] = self.members["request"][self.table["first"][steps[steps >= 0]]]
            return requests, steps
        return requests, np.full(len(handles), -1)

    def idle_remote_requests(self) -> Array:
        """The indices of the remote requests that were waiting for a step when the recording ended.
        A remote request is seen to have ended only at a later step."""
        is_idle = (self.requests["flags"] & RequestFlag.REMOTE != 0) & (self.requests["outcome"] == 0)
        is_idle[self.members["request"][np.repeat(self.table["is_open"], self.table["count"])]] = False
        return np.flatnonzero(is_idle & (self.requests["ended"] > 0))


def outcomes_by_id(tables: Sequence[Array]) -> dict[bytes, int]:
    """The outcomes, by ID, of remote requests that had not yet been told how they ended. Each outcome is taken from the
    process in which the request began."""
    waiting = [one["id"][(one["flags"] & RequestFlag.REMOTE != 0) & (one["outcome"] == 0)] for one in tables]
    if not sum(map(len, waiting)):
        return {}
    wanted, found = np.concatenate(waiting), {}
    for records in tables:
        own = records[(records["flags"] & (RequestFlag.REMOTE | RequestFlag.STEP) == 0) & (records["outcome"] != 0)]
        found.update(np.sort(own[np.isin(own["id"], wanted)], order="began")[["id", "outcome"]].tolist())
    return found


def joined(parts: Sequence[ImageSteps]) -> Steps:
    """The steps of all images as one table. `parts` must be in the order that their requests have in the capture."""
    tables, members = [np.zeros(1, STEP)], [np.zeros(0, MEMBER)]
    first_request = first_member = 0
    for part in parts:
        tables.append(part.table.copy())
        members.append(part.members.copy())
        tables[-1]["first"] += first_member
        members[-1]["request"] += first_request
        first_request, first_member = first_request + len(part.requests), first_member + len(part.members)
    return Steps(np.concatenate(tables), np.concatenate(members))
