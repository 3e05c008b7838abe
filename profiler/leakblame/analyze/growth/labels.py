"""Splits a leaking line by label. Bytes never move from one label to another."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ...capture.format.image import Array
from ..stats import rates
from ..stats.model import SMALLEST_LEAK, Reason
from ..stats.rates import NO_LABEL, Share
from ..stats.tally import EPOCHS
from ..tables.lifetimes import Grade
from .case import Case
from .judge import Judge
from .measure.axes import measure

_MOSTLY_SURE = 0.8
"""A line is split only if this share of its bytes is tied directly to requests. Guessed, batched and recycled blocks
land on labels that do not leak, which would become false findings."""
_MOST_JUDGED_ALONE = 32
"""Only this many of a line's largest labels are judged on their own, as each needs a run of the model."""
_LIKELIEST = 3
"""Recycled objects land on every label. A label is named alone if its rate is this many times the next highest."""
_SAMPLES_FOR_A_RATE = 8
"""A label's rate is compared, or reported alone, from this many samples. Its standard error is then 35%."""
_SAMPLES_TO_JUDGE_ALONE = 4
"""From this many samples, a label's own rows can show that it only filled a cache."""


def _stands_alone(group: list[Share]) -> bool:
    return (
        sum(one.samples for one in group) >= _SAMPLES_FOR_A_RATE
        and sum(one.growth.value for one in group) >= SMALLEST_LEAK
    )


def _rows_of(judge: Judge, line: Case, group: list[Share]) -> Array:
    labels = judge.lifetimes.label[line.rows]
    known = np.where(np.isin(labels, line.axis.labels), labels, NO_LABEL)
    return np.asarray(line.rows[np.isin(known, [share.label for share in group])])


def _still_growing(judge: Judge, line: Case, horizon: int) -> list[Share]:
    """Each label's share, measured from its own rows alone. A label that only filled a cache on this line is left
    out."""
    found = []
    for share in line.shares[:_MOST_JUDGED_ALONE]:
        alone = (
            measure(judge, _rows_of(judge, line, [share]), horizon)
            if share.samples >= _SAMPLES_TO_JUDGE_ALONE
            else None
        )
        if alone and alone.verdict == "leak" and alone.shares:
            found.append(replace(alone.shares[0], label=share.label))
        elif not alone or (alone.verdict != "bounded" and alone.reason != Reason.CONCAVE):
            found.append(share)
    return sorted([*found, *line.shares[_MOST_JUDGED_ALONE:]], key=lambda share: -share.growth.value)


def _part(judge: Judge, line: Case, group: list[Share], horizon: int) -> Case | None:
    """The case for one group of labels, or None if its rows alone are bounded. If they alone show a leak, the case has
    its own start time, and otherwise the line's."""
    rows = _rows_of(judge, line, group)
    alone = measure(judge, rows, horizon)
    if alone.verdict == "leak":
        return alone
    return None if alone.verdict == "bounded" else replace(line, rows=rows, shares=tuple(group))


def by_label(judge: Judge, line: Case) -> Iterator[Case]:
    """Yields one leak for each group of labels with similar rates, and then a case for the rest of the line's rows."""
    lifetimes = judge.lifetimes
    if line.verdict != "leak" or len(line.axis.labels) < 2 or not line.shares:
        yield line
        return
    leaked = judge.leaked(line)
    weight = lifetimes.weight[leaked]
    is_sure = weight[lifetimes.grade[leaked] == Grade.DIRECT].sum() >= _MOSTLY_SURE * weight.sum()
    horizon = EPOCHS - line.reading.young
    groups = rates.alike(_still_growing(judge, line, horizon)) if is_sure else []
    parts = [part for group in groups if _stands_alone(group) and (part := _part(judge, line, group, horizon))]
    # One holder that different lines fill is one cause, whatever their rates.
    if (
        not parts
        or len({int(np.bincount(lifetimes.site[judge.leaked(part)]).argmax()) for part in parts}) == len(parts) > 1
    ):
        yield line
        return
    yield from parts
    rest = np.setdiff1d(line.rows, np.concatenate([part.rows for part in parts]), assume_unique=True)
    if len(rest):
        yield measure(judge, rest, horizon)


def likeliest_labels(judge: Judge, case: Case) -> tuple[int, ...]:
    ranked = sorted((one for one in case.shares if one.label in case.labels), key=lambda one: -one.rate.value)
    if judge.is_recycled(case) and len(ranked) > 1:
        first, second = ranked[:2]
        if first.samples >= _SAMPLES_FOR_A_RATE and first.rate.value > _LIKELIEST * second.rate.value:
            return (first.label,)
    return case.labels
