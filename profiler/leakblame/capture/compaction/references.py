"""The requests and stack nodes that a set of rows still needs."""

from collections.abc import Callable, Iterator

import numpy as np

from ..format.image import NODE, REQUEST, Array, joined
from ..format.layout import RequestFlag
from ..steps import positions

_DEEPEST = 400
"""The shim writes at most 320 frames. More is damage."""


def _members(records: Array, steps: Array) -> Array:
    lists = records[records["flags"] & RequestFlag.STEP != 0]
    lists = lists[positions(steps, np.where(lists["step"], lists["step"], lists["handle"])) >= 0]
    return np.asarray(np.ascontiguousarray(lists["id"]).view("<u8"))


def requests_behind(handles: Array, log: Callable[[], Iterator[Array]], elsewhere: Array) -> Array:
    """The log's records that have these handles, continue such a step, or are its members.

    The log is read twice, as a member may come before its step. `elsewhere` has the steps that are not in it.
    """
    named = np.unique(handles[handles != 0])
    members = [_members(elsewhere, named), *(_members(part, named) for part in log())]
    wanted = np.unique(np.concatenate([named, *members]))
    kept = []
    for part in log():
        # A request's own `step` is its latest, and in format 1 is how it is listed.
        kept.append(part[(positions(wanted, part["handle"]) >= 0) | (positions(named, part["step"]) >= 0)])
    return joined(kept, REQUEST)


def parent_places(nodes: Array) -> Array:
    """For nodes in the order of their IDs. -1 is the root."""
    found = positions(np.ascontiguousarray(nodes["id"]), nodes["parent"])
    return np.where(found < np.arange(len(nodes)), found, -1)


def with_ancestors(parents: Array, places: Array) -> Array:
    """Whether each node is one of these, or above one."""
    is_used = np.zeros(len(parents), bool)
    for _ in range(_DEEPEST):
        places = np.unique(places[places >= 0])
        places = places[~is_used[places]]
        if not len(places):
            break
        is_used[places] = True
        places = parents[places]
    return is_used


def nodes_behind(stacks: Array, nodes: Array) -> Array:
    """The shim may log a path many times. Its copies are moved under the first, so that those above them can go."""
    parents = parent_places(nodes)
    named = positions(np.ascontiguousarray(nodes["id"]), np.unique(stacks))
    used = nodes[with_ancestors(parents, named)]
    first_copy, firsts = {0: 0}, dict[tuple[int, int], int]()
    moved = []
    for id, parent, frame in used.tolist():
        parent = first_copy.get(parent, 0)
        first_copy[id] = firsts.setdefault((parent, frame), id)
        moved.append((id, parent, frame))
    used = np.array(moved, NODE)
    named = positions(np.ascontiguousarray(used["id"]), np.unique(stacks))
    return np.asarray(used[with_ancestors(parent_places(used), named)])
