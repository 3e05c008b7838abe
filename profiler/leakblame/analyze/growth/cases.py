"""From rows to the cases that become findings."""

import numpy as np

from ...capture.format.image import Array
from ...capture.format.layout import Flag, Kind
from ..stats.grouping import groups, joined
from ..tables.lifetimes import FAMILIES, Lifetimes
from . import group, join
from .case import Case
from .inspectors import OF_A_WHOLE, inspected
from .judge import Judge
from .measure.containers import find_containers, measure_container


def rows_to_judge(lifetimes: Lifetimes) -> Array:
    outlasts_its_process = lifetimes.family == FAMILIES[Kind.SHM]
    return np.flatnonzero(~lifetimes.start_up & (lifetimes.serving.lasting[lifetimes.process] | outlasts_its_process))


def _of_family(judge: Judge, rows: Array) -> list[Case]:
    tables = list(find_containers(judge.lifetimes, rows))
    rows = np.setdiff1d(rows, joined(tables), assume_unique=True)
    is_recyclable = judge.lifetimes.flags[rows] & Flag.RECYCLABLE != 0
    cases = join.siblings(judge, group.by_caller(judge, group.by_holder_or_line(judge, rows[~is_recyclable])))
    cases = join.with_their_tables(judge, cases, [inspected(judge, measure_container(judge, one)) for one in tables])
    cases += group.all_together(judge, group.by_holder_or_line(judge, rows[is_recyclable]))
    cases = join.joined_by_rules(judge, group.with_stray_rows(judge, group.thin_by_holder(judge, cases)))
    return [inspected(judge, case, OF_A_WHOLE) for case in cases]


def find_cases(judge: Judge, rows: Array) -> list[Case]:
    return [case for family in groups(judge.lifetimes.family[rows], rows) for case in _of_family(judge, family)]
