"""Ties a case to requests: its rate, its labels and outcome, and the worst of them by name."""

from dataclasses import dataclass, field, replace

import numpy as np

from ...capture.format.image import Array
from ...capture.format.layout import Flag, Outcome
from ...capture.model import Capture
from ..finding import MOST_REQUESTS, Amount, Attribution, Rate
from ..peak_evidence import ByLog
from ..stats.grouping import distinct, joined
from ..stats.intervals import Estimate, low_once_found
from ..stats.tally import EPOCHS
from ..stats.trend import LEAST_INCREMENTS
from ..tables import attribution
from ..tables.lifetimes import Grade, Lifetimes
from ..tables.log_join import by_log
from .case import Case
from .judge import Judge
from .labels import likeliest_labels
from .measure.axes import explaining_labels

_ONE_OUTCOME = 0.8
"""An outcome is named only if this share of the growth is in labels that leak with that outcome alone."""
_SINGLED_OUT = 0.95
"""A request in a shared step is singled out if a block is its own with at least this probability."""
_ENOUGH_NAMES = 50
"""Only singled-out requests are named if they have this many rows, or half of all rows. That is enough to go on."""
_CLOCKS_AGREE = 0.95
"""Logged requests are named only if this share of the blocks born while just one ran fall under the right label."""


@dataclass(frozen=True)
class Blamed:
    rate: Rate
    label: str | None = None
    labels: dict[str, int] = field(default_factory=dict)
    outcome: Outcome | None = None
    requests: dict[str, int] = field(default_factory=dict)
    """IDs, worst first, with what each is known to hold."""
    by_log: ByLog | None = None


def _named(capture: Capture, held: Array) -> dict[str, int]:
    named: dict[str, int] = {}
    for index in np.argsort(-held, kind="stable")[: min(MOST_REQUESTS, np.count_nonzero(held))].tolist():
        named.setdefault(capture.request_id(index), round(held[index]))  # a client may use an ID twice
    return named


def _per_second(judge: Judge, case: Case, rows: Array, growth: float) -> float | None:
    """The growth in bytes per second, at the pace that the run had while the rate was measured. None if there is no
    growth, or no time passed."""
    processes = distinct(judge.lifetimes.process[rows])
    edges = np.array([case.axis.edges(process) for process in processes])
    epochs = case.reading.epochs if len(case.reading.epochs) else np.arange(EPOCHS)
    lengths = np.diff(edges).sum(0)
    seconds = (edges[:, -1].max() - edges[:, 0].min()) * lengths[epochs].mean() / max(lengths.mean(), 1e-12)
    return float(growth / seconds) if growth and seconds > 0 else None


def _per_request(growth: Estimate, served: float) -> Amount | None:
    if not growth.value or not served:
        return None
    return Amount(growth.value, low_once_found(growth, LEAST_INCREMENTS), growth.bounds()[1]).times(1 / served)


def _only_outcome(judge: Judge, case: Case, labels: tuple[int, ...]) -> Outcome | None:
    """The one outcome that these labels leak with, or None. A label with too few samples to show an outcome counts as
    agreeing, unless it has rows with another outcome."""
    shares = [share for share in case.shares if share.label in labels]
    if not shares or shares[0].only is None:
        return None
    rows, lifetimes = judge.leaked(case), judge.lifetimes
    with_others = set(lifetimes.label[rows[lifetimes.outcome[rows] != shares[0].only]].tolist())
    agreeing = sum(
        share.growth.value
        for share in shares
        if share.only == shares[0].only or (share.only is None and share.label not in with_others)
    )
    return shares[0].only if agreeing >= _ONE_OUTCOME * sum(share.growth.value for share in shares) else None


def _held_by_the_likeliest(
    lifetimes: Lifetimes, rows: Array, labels: tuple[int, ...], outcome: Outcome | None
) -> Array:
    """The bytes that each request holds of these rows. With shared steps, only the requests that were singled out
    count. If those are too few, all requests with the leak's labels and outcome count."""
    held, requests = attribution.bytes_by_request(lifetimes, rows), lifetimes.capture.requests
    is_shared = lifetimes.step[rows] > 0
    if not is_shared.any():
        return held
    singled_out = rows[lifetimes.chance[rows] >= _SINGLED_OUT]
    if len(singled_out) >= min(len(rows) / 2, _ENOUGH_NAMES):
        return np.asarray(held * np.isin(np.arange(len(requests)), lifetimes.request[singled_out]))
    has_the_outcome = outcome in (None, Outcome.IN_FLIGHT) or requests["outcome"] == outcome
    return np.asarray(held * (np.isin(requests["label"], labels) & has_the_outcome))


def _worst(judge: Judge, lead: Case, outcome: Outcome | None) -> tuple[Attribution, Array]:
    """How surely the case is tied to requests, and the bytes that each request is known to hold."""
    lifetimes = judge.lifetimes
    own = [case for case in lead.with_others() if not case.is_container and case.labels == lead.labels]
    # A joined case with a weaker verdict may be just the resize of a table, so it names no request.
    own = [case for case in own if case.verdict == lead.verdict]
    # Pooled sites were not each shown to leak. If a single site was, take the requests from such sites only.
    if own and own[0].stack_ends_at is None:
        own = [case for case in own if case.stack_ends_at is None]
    rows = joined([judge.leaked(case) for case in own])
    rows = rows[np.isin(lifetimes.label[rows], lead.labels) & ~judge.holders.is_table[rows]]
    if outcome is not None:
        rows = rows[lifetimes.outcome[rows] == outcome]
    sure = rows[np.isin(lifetimes.grade[rows], (Grade.DIRECT, Grade.BATCH))]
    attribution: Attribution = "inferred"
    if len(sure):
        attribution = "batch" if (lifetimes.grade[sure] == Grade.BATCH).mean() > 0.5 else "direct"
    else:
        sure = rows[lifetimes.flags[rows] & Flag.ALONE != 0]
    return attribution, _held_by_the_likeliest(lifetimes, sure, lead.labels, outcome)


def _by_own_requests(judge: Judge, case: Case, rows: Array, growth: Estimate, rate: Rate) -> Blamed:
    lifetimes, names, labels = judge.lifetimes, judge.lifetimes.capture.labels, likeliest_labels(judge, case)
    served = judge.axes.served(judge.axes.of_requests(labels), lifetimes.process[rows])
    outcome = _only_outcome(judge, case, labels)
    attribution, worst = _worst(judge, case, outcome)
    own = judge.leaked(case)
    held = {names[at]: round(lifetimes.weight[own[lifetimes.label[own] == at]].sum()) for at in labels}
    label = names[labels[0]] if len(labels) == 1 else None
    if label is not None:
        held = {label: round(lifetimes.weight[rows].sum())}
    rate = replace(rate, per_request=_per_request(growth, served), requests_seen=round(served), attribution=attribution)
    logged = by_log(lifetimes.capture, worst, labels, outcome or None)
    return Blamed(rate, label, held, outcome, _named(lifetimes.capture, worst), logged)


def _alone_in_the_log(judge: Judge, rows: Array, label: int) -> tuple[Outcome | None, dict[str, int]]:
    """The outcome that leaks, if only one does, and the worst requests' bytes by ID, from the request log.
    A request is named for a block that was born while it alone was in flight."""
    logged, born = judge.lifetimes.capture.outside_requests, judge.lifetimes.born[rows]
    if logged is None:
        return None, {}
    logged = logged[logged["began"] < logged["ended"]]
    began, ended = np.argsort(logged["began"]), np.sort(logged["ended"])
    started = np.searchsorted(logged["began"][began], born)
    alone = (started - np.searchsorted(ended, born) == 1) & (started > 0)
    latest = began[started[alone] - 1]
    right = (logged["ended"][latest] >= born[alone]) & (logged["label"][latest] == label)
    if right.sum() < _CLOCKS_AGREE * max(alone.sum(), len(rows) / 2):
        return None, {}
    held = np.bincount(latest[right], judge.lifetimes.size[rows][alone][right])
    worst = [at for at in np.argsort(-held)[:MOST_REQUESTS].tolist() if held[at] and logged["id"][at]]
    is_such = {one: logged["outcome"] == one for one in (Outcome.ERROR, Outcome.ABORTED)}
    outcome = next((one for one, such in is_such.items() if such[latest[right]].all() and such.mean() < 0.5), None)
    return outcome, {logged["id"][at].decode(errors="replace"): round(held[at]) for at in worst}


def _by_regression(judge: Judge, case: Case, rows: Array, growth: Estimate, rate: Rate) -> Blamed:
    names, label, processes = judge.lifetimes.capture.labels, case.axis.explaining_label, judge.lifetimes.process[rows]
    held = {names[one.label]: round(one.bytes_per_request * one.requests) for one in explaining_labels(judge, rows)}
    served = judge.axes.served(judge.axes.traffic, processes) if label is None else case.axis.length(processes)
    rate = replace(
        rate, per_request=_per_request(growth, served), requests_seen=round(served), attribution="statistical"
    )
    if label is None:
        return Blamed(rate, labels=held)
    return Blamed(rate, names[label], held, *_alone_in_the_log(judge, rows, label))


def _by_streams(judge: Judge, rows: Array, rate: Rate) -> Blamed:
    """Blames growth by the second on long requests, if they made over half of its bytes."""
    lifetimes, capture = judge.lifetimes, judge.lifetimes.capture
    streamed = rows[lifetimes.stream[rows] >= 0]
    if lifetimes.weight[streamed].sum() <= lifetimes.weight[rows].sum() / 2:
        return Blamed(rate)
    by_label = np.bincount(capture.requests["label"][lifetimes.stream[streamed]] + 1, lifetimes.weight[streamed])[1:]
    held = {capture.labels[at]: round(by_label[at]) for at in np.flatnonzero(by_label).tolist()}
    worst = np.bincount(lifetimes.stream[streamed], lifetimes.size[streamed], len(capture.requests))
    label, logged = next(iter(held)) if len(held) == 1 else None, by_log(capture, worst, np.flatnonzero(by_label))
    return Blamed(replace(rate, attribution="direct"), label, held, None, _named(capture, worst), logged)


def blame_requests(judge: Judge, case: Case, rows: Array) -> Blamed:
    """The case's rate, labels, outcome and worst requests. `rows` are what it and the cases joined to it have left."""
    growth = sum((one.growth for one in case.with_others()), Estimate())
    rate = Rate(per_second=_per_second(judge, case, rows, growth.value))
    if not case.axis.by_requests:
        return _by_streams(judge, rows, rate)
    if case.axis.statistical or not case.labels:
        return _by_regression(judge, case, rows, growth, rate)
    return _by_own_requests(judge, case, rows, growth, rate)
