"""Finds the lines at which the user's code starts a framework, such as `app.worker_main()`.

Such a line is on every stack, and is no more to blame than `main` is. It is known by two things: the library calls the
user's code back, and the call does not return while the program works.
"""

from math import inf

import numpy as np

from ...capture.model import Capture
from ...capture.stacks import Frame
from ...capture.symbols.source_lines import Sources
from .blame import Owner, owner

_MUCH_OF_THE_RUN = 0.25
"""A launcher's call allocates over at least this share of the run."""


def _calls_that_call_back(capture: Capture, owners: list[Owner]) -> set[int]:
    """The nodes of the user's lines that call a library, which calls the user's code in turn."""
    parents, frames, found = capture.stacks.parents, capture.stacks.frames, set()
    caller, is_in_a_library = [0] * len(parents), [False] * len(parents)
    for node in range(1, len(parents)):
        parent = parents[node]
        if owners[node] == Owner.USER and is_in_a_library[parent]:
            found.add(caller[parent])
        if owners[node] == Owner.USER:
            caller[node] = node
        elif not frames[node].file.startswith("<frozen importlib"):
            caller[node] = caller[parent]
            is_in_a_library[node] = is_in_a_library[parent] or owners[node] == Owner.LIBRARY
    return found - {0}


def find_launchers(capture: Capture, sources: Sources) -> set[Frame]:
    parents, frames = capture.stacks.parents, capture.stacks.frames
    owners = [owner(frame) for frame in frames]
    if not (candidates := _calls_that_call_back(capture, owners)) or not len(capture.rows):
        return set()
    earliest, latest = np.full(len(parents), inf), np.full(len(parents), -inf)
    np.minimum.at(earliest, capture.rows["stack"], capture.rows["born"])
    np.maximum.at(latest, capture.rows["stack"], capture.rows["born"])
    first, last = earliest.tolist(), latest.tolist()
    children: dict[int, list[int]] = {}
    for node in range(len(parents) - 1, 0, -1):
        parent = parents[node]
        first[parent], last[parent] = min(first[parent], first[node]), max(last[parent], last[node])
        if owners[node] == Owner.USER:
            children.setdefault(parent, []).append(node)

    def never_returns(node: int) -> bool:
        """Whether it is called in no loop, and no other line of its function or its callers allocated while it did."""
        callers = [on for on in capture.stacks.lineage(node) if owners[on] == Owner.USER]
        beside = (one for on in callers for one in children[parents[on]] if one != on)
        is_alone = not any(first[one] < last[node] and last[one] > first[node] for one in beside)
        return is_alone and not any(sources.is_in_a_loop(frames[on]) for on in callers)

    least = _MUCH_OF_THE_RUN * (last[0] - first[0])
    return {frames[node] for node in candidates if last[node] - first[node] >= least and never_returns(node)}
