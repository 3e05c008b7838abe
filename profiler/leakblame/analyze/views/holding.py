"""Live bytes by holder: the footprint, and the model behind the second flame graph."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ...capture.format.layout import Kind
from ...capture.stacks import Frame
from ...sizes import MIB
from ..analysis import Analysis
from ..evidence import HeldBy
from ..holders.footprint import Owner, Owners, live_rows
from ..tables.lifetimes import KIND_NAMES
from .profile import GROUPS, cases_of_rows, groups_of_rows

_MOST_LISTED = 20
_SMALLEST_LISTED = MIB
_A_COPY = 0.7
"""A process has a copy of its own if it holds this share of what the largest does."""


class Holding(NamedTuple):
    held_by: HeldBy
    site: Frame
    group: int
    """An index into GROUPS."""
    case: int
    """An index into `Analysis.cases`, or -1."""
    bytes: float


class Part(NamedTuple):
    """One entry of the footprint."""

    owner: Owner
    kind: str
    """The kind that has most of its bytes. Host memory, shared memory and a GPU's are never in one entry."""
    bytes: float
    pids: list[int]
    copies: int
    """How many processes each loaded the same, or 1."""


def _owners(analysis: Analysis) -> Owners:
    groups = groups_of_rows(analysis)
    return Owners(analysis.judge.holders, np.flatnonzero(groups < GROUPS.index("bounded")))


def footprint(analyses: Sequence[Analysis]) -> list[Part]:
    """The largest owners of live memory, largest first."""
    held: dict[tuple[Owner, bool | str], Counter[tuple[int, int]]] = defaultdict(Counter)
    kinds: dict[tuple[Owner, bool | str], Counter[str]] = defaultdict(Counter)
    for replica, analysis in enumerate(analyses):
        lifetimes, owners = analysis.lifetimes, _owners(analysis)
        rows = live_rows(lifetimes)
        rows = rows[~np.isin(lifetimes.kind[rows], (Kind.SHM_POOL, Kind.TENSORS))]  # these are inside other rows
        cells = np.stack([owners.of_row[rows], lifetimes.kind[rows], lifetimes.keeper[rows]])
        used, inverse = np.unique(cells, axis=1, return_inverse=True)
        for (owner, kind, process), size in zip(
            used.T.tolist(), np.bincount(inverse.ravel(), lifetimes.weight[rows]).tolist(), strict=True
        ):
            key = owners.all[owner], kind > Kind.MMAP and KIND_NAMES[Kind(kind)]
            held[key][replica, analysis.capture.processes[process].pid] += size
            kinds[key][KIND_NAMES[Kind(kind)]] += size
    found = []
    for key, by_process in held.items():
        (first, _), most = by_process.most_common(1)[0]
        copies = sum(replica == first and size >= _A_COPY * most for (replica, _), size in by_process.items())
        copies = copies if kinds[key].keys() != {"shm"} else 1
        pids = [pid for (_, pid), _ in by_process.most_common()]
        found.append(Part(key[0], kinds[key].most_common(1)[0][0], float(by_process.total()), pids, copies))
    return sorted((part for part in found if part.bytes >= _SMALLEST_LISTED), key=lambda part: -part.bytes)[
        :_MOST_LISTED
    ]


def holdings(analysis: Analysis) -> Iterator[Holding]:
    """Yields the surviving bytes by holder and line. Yields nothing without a heap walk."""
    lifetimes, holders, groups = analysis.lifetimes, analysis.judge.holders, groups_of_rows(analysis)
    if not analysis.capture.walks:
        return
    owners, is_early = _owners(analysis), groups == GROUPS.index("start-up")
    is_shown = np.where(is_early, owners.of_row >= 0, lifetimes.serving.lasting[lifetimes.process])
    rows = np.flatnonzero(lifetimes.survives & (lifetimes.weight > 0) & is_shown)
    everyone = [
        *(holders.held_by(number) for number in range(-1, len(holders.sightings))),
        *(HeldBy(status="held" if one.path else "unknown", path=one.path, container=one.type) for one in owners.all),
    ]
    is_by_owner = (groups >= GROUPS.index("bounded")) & (owners.of_row >= 0)
    is_by_owner &= is_early | np.array([one.path is not None for one in owners.all] + [False])[owners.of_row]
    numbers = np.where(is_by_owner, len(holders.sightings) + owners.of_row, holders.of_row)[rows] + 1
    shape = len(everyone), len(lifetimes.blame.sites), len(GROUPS), len(analysis.cases) + 1
    cells = np.ravel_multi_index(
        (numbers, lifetimes.site[rows], groups[rows], cases_of_rows(analysis)[rows] + 1), shape
    )
    used, inverse = np.unique(cells, return_inverse=True)
    totals = np.bincount(inverse, lifetimes.weight[rows], len(used))
    for holder, site, group, case, total in zip(*np.unravel_index(used, shape), totals.tolist(), strict=True):
        yield Holding(everyone[holder], lifetimes.blame.sites[site], int(group), int(case) - 1, total)
