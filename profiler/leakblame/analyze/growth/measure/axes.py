"""Picks the axis that a set of rows follows: their own requests, the traffic, or time."""

import numpy as np

from ....capture.format.image import Array
from ...stats import regression
from ...stats.model import Reason
from ...stats.tally import EPOCHS
from ...stats.trend import SETTLED
from ...tables.progress import Axis
from ..case import Case
from ..decide import Note
from ..judge import Judge
from .along import along

_LEAST_BY_CYCLES = 4 << 20
"""A line must hold this many bytes before it is also judged by cycles of loading and unloading."""
_MOST_BLOCKS = 0.98
"""A line's axis counts the labels that made this share of its blocks, and of its survivors."""
_ONE_LABEL = 0.8
"""Growth that no request owns is put down to one label if that label's count explains this share of it."""
_KOLMOGOROV = 1.6
"""For n evenly spread points, Kolmogorov's statistic exceeds this divided by sqrt(n) about once in a hundred."""
_SURVIVORS_TO_TRY_AXES = 4
"""With fewer survivors, one measure of progress fits as well as another, so only the clock is tried."""
_SURVIVORS_TO_ATTRIBUTE = 8
"""From this many survivors, where they fall says whether requests, one label or the clock made them."""
_HEAVIEST_VOTERS = 16
"""A row's vote is capped at the weight of the lightest of this many heaviest rows."""
_MEDIAN_VOTES = 10
"""The cap on a row's vote is never under this many times the median weight."""
_MORE_UNEVEN = 2
"""Between the clock and the traffic, the default is overruled only if births are this many times as uneven along it."""
_OF_THE_TRAFFIC = 0.2
"""A leak that follows the traffic is blamed on requests if they made this share of it. A request that is kept keeps
what the server made for it before it began, too."""
_AFTER_TRAFFIC = 0.1
"""A block born this many seconds after the last request is taken not to have been caused by the traffic."""


def distance_from_even(places: Array, weight: Array) -> float:
    """Kolmogorov's statistic: the largest gap between the blocks' running share and a straight line."""
    order = np.argsort(places)
    return float(np.abs(np.cumsum(weight[order]) / weight.sum() - np.minimum(places[order], 1)).max(initial=0))


def _commonest(labels: Array, votes: Array | None = None) -> set[int]:
    totals = np.bincount(labels + 1, votes)[1:]
    order = np.argsort(-totals, kind="stable")
    return set(order[: np.searchsorted(np.cumsum(totals[order]), _MOST_BLOCKS * totals.sum()) + 1].tolist())


def _votes(judge: Judge, rows: Array) -> Array:
    """Each row's weight, capped for use as a vote on which requests made the line's blocks.

    The cap keeps a few huge blocks from deciding alone. Many large blocks still outvote any number of tiny ones."""
    weight = judge.lifetimes.weight[rows]
    usual_large = np.sort(weight)[-_HEAVIEST_VOTERS:][0]
    return np.asarray(np.minimum(weight, max(_MEDIAN_VOTES * np.median(weight), usual_large)) + 1e-9)


def _are_of_requests(judge: Judge, rows: Array, share: float = 0.5) -> bool:
    votes = _votes(judge, rows)
    return bool(votes[judge.lifetimes.label[rows] >= 0].sum() >= share * votes.sum())


def _by_requests(judge: Judge, rows: Array, least_horizon: int) -> Case:
    label, survivors = judge.lifetimes.label, judge.survivors(rows)
    labels = _commonest(label[rows])
    if len(survivors):
        labels |= _commonest(label[survivors], _votes(judge, survivors))
        labels |= _commonest(
            label[survivors[judge.lifetimes.born[survivors] >= np.median(judge.lifetimes.born[survivors])]]
        )
    return along(judge, rows, judge.axes.of_requests(tuple(sorted(labels))), least_horizon)


def _unevenness(judge: Judge, rows: Array, axis: Axis) -> float:
    return distance_from_even(judge.births(rows, axis), judge.lifetimes.weight[rows])


def ended_idle(judge: Judge, rows: Array) -> bool:
    """Whether the rows' processes ended idle, with no requests to show when their work was over."""
    return not judge.axes.traffic_counts and judge.axes.idle_share(judge.lifetimes.process[rows]) > 1 / EPOCHS


def unless_idle(judge: Judge, at_work: Case, by_clock: Case) -> Case:
    """The case along an axis that ends with the work, with a note if it is a leak that stopped too long ago.
    A leak stops growing when the work runs out, and so does a load that has finished."""
    if at_work.verdict != "leak":
        return at_work
    if by_clock.verdict == "bounded" or judge.axes.idle_share(judge.lifetimes.process[at_work.rows]) >= SETTLED:
        return at_work.noting(Note.STOPPED_WITH_THE_WORK)
    return at_work


def _by_time(judge: Judge, rows: Array) -> Case:
    """Judges the rows by the clock. If there is no traffic, time at work, CPU time and cycles of loading are tried
    too, and of those that show a leak, the one along which the blocks are most evenly spread is used."""
    by_clock, survivors = along(judge, rows, judge.axes.clock), judge.survivors(rows)
    if judge.axes.traffic_counts or len(survivors) < _SURVIVORS_TO_TRY_AXES:
        return by_clock
    if by_clock.verdict == "leak" and not by_clock.reading.since:
        axes = []
    elif ended_idle(judge, rows):
        axes = [judge.axes.work, judge.axes.cpu]
    else:
        axes = [] if by_clock.verdict == "bounded" else [judge.axes.cpu]
    cases = [by_clock, *(unless_idle(judge, along(judge, rows, axis), by_clock) for axis in axes)]
    if judge.level(rows) >= _LEAST_BY_CYCLES:
        cases.append(along(judge, rows, judge.axes.cycles))
    leaks = [case for case in cases if case.verdict == "leak"]
    otherwise = next((case for case in cases if case.reason == Reason.IDLE), by_clock)
    return min(leaks, key=lambda case: _unevenness(judge, survivors, case.axis), default=otherwise)


def explaining_labels(judge: Judge, rows: Array) -> list[regression.Share]:
    lifetimes, serving = judge.lifetimes, judge.lifetimes.serving
    born, weight = lifetimes.born[rows], lifetimes.weight[rows]
    return regression.explain(born, weight, judge.axes.traffic_counts, serving.tree_first, serving.tree_last)


def _by_traffic(judge: Judge, rows: Array) -> Case:
    """Judges the rows along one label's requests if their count explains the growth, and otherwise along all."""
    by_all, survivors = along(judge, rows, judge.axes.traffic), judge.survivors(rows)
    shares = explaining_labels(judge, survivors) if len(survivors) >= _SURVIVORS_TO_ATTRIBUTE else []
    explained = shares[0].bytes_per_request * shares[0].requests if shares else 0
    # A label's axis stands still before its traffic begins, and so hides the lifetimes that were seen until then.
    young = survivors[judge.birth_epochs(survivors, by_all.axis) >= by_all.reading.young]
    if explained >= _ONE_LABEL * judge.level(rows) > judge.level(young):
        by_label = along(judge, rows, judge.axes.traffic_with(shares[0].label))
        if by_label.verdict == "leak":
            return by_label
    return by_all


def _outside_requests(judge: Judge, rows: Array) -> Case:
    """Judges rows that no request owns. Their growth may follow the clock, or follow the traffic through a thread
    or process where requests are not marked."""
    lifetimes, by_clock, survivors = judge.lifetimes, _by_time(judge, rows), judge.survivors(rows)
    if not judge.axes.traffic_counts or len(survivors) < _SURVIVORS_TO_TRY_AXES:
        return by_clock
    by_traffic = _by_traffic(judge, rows)
    late = lifetimes.born[survivors] > judge.axes.traffic.end[lifetimes.process[survivors]] + _AFTER_TRAFFIC
    if (by_clock.verdict, by_traffic.verdict) == ("undecided", "bounded") and not late.any():
        return by_traffic  # by the clock, a cache stops evicting when the traffic does
    if by_traffic.verdict != "leak" or (by_clock.verdict == "leak" and (lifetimes.stream[survivors] >= 0).mean() > 0.5):
        return by_clock
    if lifetimes.capture.rows["follows_traffic"][lifetimes.index[survivors]].mean() > 0.5:
        return by_traffic
    clock, traffic = (_unevenness(judge, survivors, axis) for axis in (judge.axes.clock, by_traffic.axis))
    noise = _KOLMOGOROV / np.sqrt(min(len(survivors), 1000))
    if lifetimes.capture.outside_requests is not None:
        return by_clock if by_clock.verdict == "leak" and traffic > max(_MORE_UNEVEN * clock, noise) else by_traffic
    # Steady through the traffic and plainly still rising after it: the clock is the cause.
    if late.sum() >= _SURVIVORS_TO_ATTRIBUTE:
        return by_clock
    return by_traffic if by_clock.verdict != "leak" or clock > max(_MORE_UNEVEN * traffic, noise) else by_clock


def measure(judge: Judge, rows: Array, least_horizon: int = 0) -> Case:
    """Judges the rows along whichever axis suits them: their own requests, the traffic, or time."""
    survivors = judge.survivors(rows)
    if _are_of_requests(judge, survivors if len(survivors) >= _SURVIVORS_TO_ATTRIBUTE else rows):
        return _by_requests(judge, rows, least_horizon)
    case = _outside_requests(judge, rows)
    share = _OF_THE_TRAFFIC if case.axis.statistical else 0.5
    if case.verdict == "leak" and len(leaked := judge.leaked(case)) and _are_of_requests(judge, leaked, share):
        by_requests = _by_requests(judge, rows, least_horizon)  # it shares its line with a background cache
        return by_requests if by_requests.verdict == "leak" else case
    return case
