"""Puts figures on a case: its bytes, rate, label, requests and stack."""

import numpy as np

from ..capture.header import Kind
from ..capture.image import Array
from ..capture.model import Flag, Outcome
from . import blamed, intervals, regression
from .cases import Case, Judge
from .finding import MOST_REQUESTS, Finding
from .kept import KIND_NAMES, Grade

_MOST_OTHER_SITES = 8


def _counted(judge: Judge, case: Case) -> Array:
    """Its survivors, without the newest if those may be buffers in passing."""
    rows = judge.survivors(case.rows)
    if case.verdict == "leak" and case.shape.until < 1:
        old = rows[judge.births(rows, case.axis) <= case.shape.until]
        return old if len(old) else rows
    return rows


def amount(judge: Judge, rows: Array, finding: Finding) -> None:
    kept = judge.kept
    weight, variance = kept.weight[rows], kept.variance[rows]
    low, high = intervals.bounds(float(weight.sum()), float(variance.sum()), float(np.sqrt(variance.max(initial=0))))
    finding.bytes, finding.bytes_low, finding.bytes_high = round(weight.sum()), round(low), round(high)
    finding.rows = kept.index[rows]


def origin(judge: Judge, rows: Array, finding: Finding) -> None:
    kept = judge.kept
    weight = kept.weight[rows] + 1e-9
    finding.kind = KIND_NAMES[Kind(int(np.bincount(kept.kind[rows], weight).argmax()))]
    by_process = np.bincount(kept.process[rows], weight)
    order = np.argsort(-by_process)[: np.count_nonzero(by_process)]
    finding.pids = list(dict.fromkeys(kept.capture.processes[at].pid for at in order.tolist()))
    finding.pid = finding.pids[0]


def _name_requests(judge: Judge, cases: list[Case], finding: Finding) -> None:
    kept = judge.kept
    lead = cases[0]
    own = [case for case in cases if not case.is_chain and case.axis.labels == lead.axis.labels]
    rows = np.concatenate([np.zeros(0, int), *(_counted(judge, case) for case in own)])
    # Scattered sites were never each shown to leak, so they name no request if a site was.
    if len(own) and own[0].stack_ends_at is None:
        rows = np.concatenate([_counted(judge, case) for case in own if case.stack_ends_at is None])
    rows = rows[np.isin(kept.label[rows], lead.axis.labels) & (kept.failed[rows] | (not lead.axis.errors_only))]
    sure = rows[(kept.grade[rows] == Grade.DIRECT) | (kept.grade[rows] == Grade.BATCH)]
    if len(sure):
        finding.attribution = "batch" if (kept.grade[sure] == Grade.BATCH).mean() > 0.5 else "direct"
    else:
        finding.attribution = "inferred"
        sure = rows[kept.flags[rows] & Flag.ALONE != 0]
    held = blamed.bytes_by_request(kept, sure)
    worst = np.argsort(-held, kind="stable")[: min(MOST_REQUESTS, np.count_nonzero(held))]
    named: dict[str, int] = {}
    for index in worst.tolist():  # a client may use an ID twice
        named.setdefault(kept.capture.request_id(index), round(held[index]))
    finding.requests, finding.request_bytes = list(named), list(named.values())


def _likeliest_label(judge: Judge, case: Case, rows: Array) -> tuple[int, ...]:
    """Recycled objects land on every label, but most often, request for request, on the guilty one."""
    kept, axes = judge.kept, judge.axes
    rates = {
        label: kept.weight[rows[kept.label[rows] == label]].sum()
        / max(axes.served(axes.of_requests((label,)), kept.process[rows]), 1)
        for label in case.axis.labels
    }
    first, second = sorted(rates, key=lambda label: -rates[label])[:2]
    return (first,) if rates[first] > 3 * rates[second] and (kept.label[rows] == first).sum() >= 8 else case.axis.labels


def _by_regression(judge: Judge, rows: Array, finding: Finding, growth: float) -> float | None:
    """Returns the count of requests to divide by, if one label explains the growth."""
    kept, capture = judge.kept, judge.kept.capture
    start, end = kept.serving.tree_first, kept.serving.tree_last
    shares = regression.explain(kept.born[rows], kept.weight[rows], judge.axes.traffic_counts, start, end)
    finding.labels = {capture.labels[s.label]: round(s.bytes_per_request * s.requests) for s in shares}
    if not shares or shares[0].bytes_per_request * shares[0].requests < 0.8 * growth:
        return None
    finding.label = capture.labels[shares[0].label]
    if (logged := capture.outside_requests) is not None:
        # By time: a request is named for a block that was born while it alone was in flight.
        logged = logged[logged["began"] < logged["ended"]]
        began, ended = np.argsort(logged["began"]), np.sort(logged["ended"])
        started = np.searchsorted(logged["began"][began], kept.born[rows])
        alone = (started - np.searchsorted(ended, kept.born[rows]) == 1) & (started > 0)
        latest = began[started[alone] - 1]
        right = (logged["ended"][latest] >= kept.born[rows][alone]) & (logged["label"][latest] == shares[0].label)
        # The two clocks must agree to within a request's length, or the wrong labels would show it.
        if right.sum() >= 0.95 * max(alone.sum(), len(rows) / 2):
            held = np.bincount(latest[right], kept.size[rows][alone][right])
            worst = [at for at in np.argsort(-held)[:MOST_REQUESTS].tolist() if held[at] and logged["id"][at]]
            finding.requests = [logged["id"][at].decode(errors="replace") for at in worst]
            finding.request_bytes = [round(held[at]) for at in worst]
            failed = logged["outcome"] == Outcome.ERROR
            finding.outcome = "error" if failed[latest[right]].all() and failed.mean() < 0.5 else None
    return shares[0].requests


def _rates(judge: Judge, cases: list[Case], rows: Array, finding: Finding) -> None:
    kept, axes, axis = judge.kept, judge.axes, cases[0].axis
    processes = kept.process[rows]
    growth = sum(case.shape.growth for case in cases)
    if axis.by_requests:
        seconds = max(float(axis.end[processes].max() - kept.serving.ready[processes].min()), 1e-9)
    else:
        seconds = max(float(kept.serving.stop[processes].max() - kept.serving.ready[processes].min()), 1e-9)
    finding.bytes_per_second = growth / seconds if growth else None
    if not axis.by_requests:
        return
    served = axes.served(axis, processes)
    if axis.statistical:
        finding.attribution = "statistical"
        served = _by_regression(judge, rows, finding, growth) or served
    else:
        own = judge.survivors(cases[0].rows)
        if len(axis.labels) > 1 and (kept.flags[own] & Flag.RECYCLABLE).all():
            axis = axes.of_requests(_likeliest_label(judge, cases[0], own))
            served = axes.served(axis, processes)
        names = kept.capture.labels
        finding.label = names[axis.labels[0]] if len(axis.labels) == 1 else None
        finding.labels = {names[at]: round(kept.weight[own[kept.label[own] == at]].sum()) for at in axis.labels}
        if finding.label is not None:
            finding.labels = {finding.label: finding.bytes or 0}
        if axis.errors_only:
            finding.outcome = "error"
            finding.facts["failed_requests"] = round(axes.served(axis, processes, errors_only=True))
        _name_requests(judge, cases, finding)
    finding.requests_seen = round(served)
    if growth and served and finding.bytes:
        finding.bytes_per_request = rate = growth / served
        # A rate from part of the run rests on fewer samples.
        widen = max(1.0, finding.bytes / growth) ** 0.5
        finding.bytes_per_request_low = rate * max(0, 1 - widen * (1 - (finding.bytes_low or 0) / finding.bytes))
        finding.bytes_per_request_high = rate * (1 + widen * ((finding.bytes_high or 0) / finding.bytes - 1))


def measure(judge: Judge, case: Case) -> Finding:
    """All but the words."""
    kept, cases = judge.kept, case.with_others()
    finding = Finding(case.shape.verdict, None, None, 0, "", reason=case.shape.reason.value)
    survivors = np.concatenate([_counted(judge, one) for one in cases])
    amount(judge, survivors, finding)
    own = judge.survivors(case.rows)
    own = own if len(own) else case.rows
    rows = survivors if len(survivors) else own
    origin(judge, rows, finding)
    finding.stack, finding.site = blamed.typical_stack(kept, own, case.stack_ends_at)
    plain = rows[kept.flags[rows] & Flag.RECYCLABLE == 0]
    by_site = np.bincount(kept.site[plain], kept.weight[plain])
    sites = (kept.blame.sites[at] for at in np.argsort(-by_site).tolist() if at and by_site[at] > by_site.sum() / 50)
    finding.other_sites = [site for site in sites if site != finding.site][:_MOST_OTHER_SITES]
    _rates(judge, cases, rows, finding)
    return finding
