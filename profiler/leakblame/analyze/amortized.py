"""A list, dict or vector that only grows: one block, replaced by a larger one each time that it fills.

The request that triggers a step is charged the whole new block, so none is named.
"""

from collections.abc import Iterator

import numpy as np

from ..capture.header import Kind
from ..capture.image import Array
from .axes import groups
from .kept import Kept
from .shape import Reason, Shape

_SMALLEST = 4096
_LEAST_STEPS = 3


def find_chains(kept: Kept, members: Array) -> Iterator[Array]:
    """Each is the rows of one container, oldest first. Only the last is alive."""
    members = members[(kept.kind[members] <= Kind.MMAP) & (kept.size[members] > 512)]
    key = kept.process[members].astype(np.int64) << 32 | kept.site[members]
    wanted = np.isin(key, key[kept.survives[members] & (kept.size[members] >= _SMALLEST)])
    wanted &= np.isin(key, key[~kept.survives[members]])
    members = members[wanted]
    # By the innermost frame too, which tells a list's table from its items on the same line.
    for site in groups(key[wanted], members):
        stacks, inverse = np.unique(kept.stack[site], return_inverse=True)
        numbers: dict[object, int] = {}
        innermost = np.array([numbers.setdefault(_tail(kept, stack), len(numbers)) for stack in stacks.tolist()])
        for rows in groups(innermost[inverse], site):
            rows = rows[np.argsort(kept.born[rows])]
            if len(rows) >= _LEAST_STEPS and kept.survives[rows].sum() == 1 and kept.survives[rows[-1]]:
                one_at_a_time = (kept.died[rows[:-2]] <= kept.born[rows[2:]]).all()
                if one_at_a_time and (np.diff(kept.size[rows]) > 0).all():
                    yield rows


def _tail(kept: Kept, stack: int) -> object:
    stacks = kept.capture.stacks
    return stacks.frames[stack], stacks.frames[stacks.parents[stack]]


def judge_chain(places: Array, sizes: Array) -> Shape:
    """Leaking, its size is in proportion to how far the run has come, and the next step is not overdue."""
    first = min(int(np.argmax(places >= 0.18)) if places[-1] >= 0.18 else len(places), len(places) - 2)
    places, sizes = np.maximum(places[first:], 1e-9), sizes[first:]
    step = float((sizes[1:] / sizes[:-1]).min())
    if places[-1] * max(step, 1.06) ** 1.5 < 0.97:
        return Shape(Reason.FILLED if places[-1] < 0.8 else Reason.PAUSED, since=float(places[-1]))
    growth = float((sizes[-1] - sizes[0]) / max(places[-1] - places[0], 0.05) / step**0.5)
    if len(places) < _LEAST_STEPS or places[-1] < 0.75 or places[0] > 0.6:
        return Shape(Reason.THIN, growth)
    middle = len(places) // 2
    early = (sizes[middle] - sizes[0]) / max(places[middle] - places[0], 1e-9)
    late = (sizes[-1] - sizes[middle]) / max(places[-1] - places[middle], 1e-9)
    steady = late >= 0.7 * early and sizes[-1] >= 1.5 * sizes[0]
    return Shape(Reason.AMORTIZED if steady else Reason.CONCAVE, growth)
