"""Surviving bytes by holder and line: the model behind the second flame graph."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ...capture.stacks import Frame
from ..analysis import Analysis
from ..evidence import HeldBy
from .profile import GROUPS, cases_of_rows, groups_of_rows


class Holding(NamedTuple):
    held_by: HeldBy
    site: Frame
    group: int
    """An index into GROUPS."""
    case: int
    """An index into `Analysis.cases`, or -1."""
    bytes: float


def holdings(analysis: Analysis) -> Iterator[Holding]:
    """Yields the surviving bytes that came after start-up, by holder and line. Yields nothing without a heap walk."""
    lifetimes, holders, groups = analysis.lifetimes, analysis.judge.holders, groups_of_rows(analysis)
    if not holders.sightings:
        return
    rows = np.flatnonzero(lifetimes.survives & (groups < GROUPS.index("start-up")) & (lifetimes.weight > 0))
    rows = rows[lifetimes.serving.lasting[lifetimes.process[rows]]]
    shape = len(holders.sightings) + 1, len(lifetimes.blame.sites), len(GROUPS), len(analysis.cases) + 1
    cases = cases_of_rows(analysis)[rows]
    cells = np.ravel_multi_index((holders.of_row[rows] + 1, lifetimes.site[rows], groups[rows], cases + 1), shape)
    used, inverse = np.unique(cells, return_inverse=True)
    totals = np.bincount(inverse, lifetimes.weight[rows], len(used))
    for holder, site, group, case, total in zip(*np.unravel_index(used, shape), totals.tolist(), strict=True):
        yield Holding(holders.held_by(int(holder) - 1), lifetimes.blame.sites[site], int(group), int(case) - 1, total)
