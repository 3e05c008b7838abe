"""The requests and stack nodes that a set of rows still needs."""

from collections.abc import Callable, Iterator

import numpy as np

from ..format.image import NODE, REQUEST, Array, joined
from ..format.layout import RequestFlag
from ..steps import positions

_DEEPEST = 400
"""The shim writes at most 320 frames in a stack, so a deeper one means that the file is damaged."""


def _members(records: Array, steps: Array) -> Array:
    """The handles of the requests that `records` list as members of these steps."""
    lists = records[records["flags"] & RequestFlag.STEP != 0]
    lists = lists[positions(steps, np.where(lists["step"], lists["step"], lists["handle"])) >= 0]
    return np.asarray(np.ascontiguousarray(lists["id"]).view("<u8"))


def requests_behind(handles: Array, log: Callable[[], Iterator[Array]], elsewhere: Array) -> Array:
    """The records in the log of ended requests that `handles` still need.

    Those are the records with one of the handles and, where a handle is a step's, the records that continue its list of
    members, and the members themselves. `log` is called twice, because a member may be logged before its step.
    `elsewhere` has the records of steps that are not in the log.
    """
    named = np.unique(handles[handles != 0])
    members = [_members(elsewhere, named), *(_members(part, named) for part in log())]
    wanted = np.unique(np.concatenate([named, *members]))
    kept = []
    for part in log():
        # In a request's record, `step` is its latest step. In format 1 that is the only link between the two.
        kept.append(part[(positions(wanted, part["handle"]) >= 0) | (positions(named, part["step"]) >= 0)])
    return joined(kept, REQUEST)


def parent_places(nodes: Array) -> Array:
    """The index of each node's parent, or -1 for a node at the root. The nodes must be sorted by ID."""
    found = positions(np.ascontiguousarray(nodes["id"]), nodes["parent"])
    return np.where(found < np.arange(len(nodes)), found, -1)


def with_ancestors(parents: Array, places: Array) -> Array:
    """A mask of the nodes at the indices `places`, and of all their ancestors."""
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
    """The nodes that the stacks with these IDs need.

    The shim may log the same path many times. Each node is given the first copy of its parent, so that the other copies
    can be dropped.
    """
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
