"""The verdicts `leak`, `bounded` and `undecided`: a finding for each case that is worth showing."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ...capture.format.image import Array
from ...capture.format.layout import Flag, Kind
from ...capture.stacks import Frame
from ...capture.symbols.source_lines import Sources
from ...sizes import KIB, MIB
from ..evidence import FullSize, Growth, HeldBy, LabelRate, OpenConnections, OpenRequests
from ..finding import Amount, Finding, Rate
from ..growth import causes
from ..growth.attribute import Blamed, blame_requests
from ..growth.case import Case
from ..growth.inspectors import garbage, limits, turnover
from ..growth.judge import Judge
from ..holders.code import Code
from ..holders.matching import NONE
from ..known_causes import KnownCause
from ..stats import intervals
from ..stats.model import Reason
from ..stats.survival import SLIVER
from ..stats.tally import EPOCHS
from ..tables import attribution
from ..tables.cycles import cycles_of
from ..tables.lifetimes import KIND_NAMES, Lifetimes
from . import lost_objects

_SMALLEST_SHOWN = 128 * KIB
"""The fewest bytes for which a bounded or undecided line is shown, so that small lines do not crowd the report."""
_SMALLEST_SHOWN_IF_EXACT = 32 * KIB
"""The same where every block was recorded. Small sizes are then exact, and not sampling noise."""
_LEAST_SAMPLES_SHOWN = 4
"""The fewest samples for which such a line is shown. Any healthy process has one or two on some line."""
_SHOWN_WITH_FEW_SAMPLES = MIB
"""A line with fewer samples is still shown if their real sizes add up to this much."""
_MOST_SHOWN = 12
"""The most undecided findings that are shown, and the most bounded ones. All leaks are shown."""
_MOST_OTHER_SITES = 8
_LEAST_OTHER_SITE = 1 / 50
"""Another site is listed in a finding if it has over this share of the bytes."""
_LEAST_UNTOUCHED = 16 * MIB
"""The least address space, reserved but never used, that gets a finding."""
_WORTH_A_SETTING = 4 * MIB
"""A library's cache that has stopped growing gets advice only from this size. A smaller one is not worth a setting."""
_CRUMB = 0.01
"""A block with under this share of a finding's bytes casts no doubt on its holder."""
_LEAST_AGREEING_BLOCKS = 16
"""A bounded line's holder is named only if heap walks found this many of its blocks, or found them by real references.
A stale pointer can claim one."""


def _amount(lifetimes: Lifetimes, rows: Array) -> Amount:
    total, variance = float(lifetimes.weight[rows].sum()), lifetimes.variance[rows]
    return Amount(total, *intervals.bounds(total, float(variance.sum()), float(np.sqrt(variance.max(initial=0)))))


def _processes(lifetimes: Lifetimes, rows: Array, by_keeper: bool = False) -> list[int]:
    """The indices of the processes that made these rows, or with `by_keeper` that keep them, largest first."""
    held = np.bincount((lifetimes.keeper if by_keeper else lifetimes.process)[rows], lifetimes.weight[rows] + 1e-9)
    return list(np.argsort(-held)[: np.count_nonzero(held)].tolist())


def _other_sites(lifetimes: Lifetimes, rows: Array, site: Frame | None) -> tuple[Frame, ...]:
    plain = rows[lifetimes.flags[rows] & Flag.RECYCLABLE == 0]
    held = np.bincount(lifetimes.site[plain], lifetimes.weight[plain])
    large = [at for at in np.argsort(-held).tolist() if at and held[at] > _LEAST_OTHER_SITE * held.sum()]
    return tuple(lifetimes.blame.sites[at] for at in large if lifetimes.blame.sites[at] != site)[:_MOST_OTHER_SITES]


def plain_finding(lifetimes: Lifetimes, reason: Reason, rows: Array, own: Array, ends_at: int | None = None) -> Finding:
    """A finding with no rate, requests or holder yet. Its size comes from `rows`, and its stack from `own`."""
    stack, site = attribution.typical_stack(lifetimes, own, ends_at)
    pids = dict.fromkeys(lifetimes.capture.processes[at].pid for at in _processes(lifetimes, rows, by_keeper=True))
    return Finding(
        verdict=reason.verdict,
        reason=reason.word,
        evidence=Growth(),
        kind=KIND_NAMES[Kind(int(np.bincount(lifetimes.kind[rows], lifetimes.weight[rows] + 1e-9).argmax()))],
        pids=tuple(pids),
        amount=_amount(lifetimes, rows),
        stack=tuple(stack),
        site=site,
        rows=(rows,),
    )


def _open_requests(lifetimes: Lifetimes, rows: Array, blamed: Blamed) -> OpenRequests | None:
    """The count and ages of the unfinished requests with the blamed labels, or None unless unfinished requests hold
    most of the rows' bytes."""
    capture, serving = lifetimes.capture, lifetimes.serving
    requests, owner = capture.requests, np.maximum(lifetimes.request[rows], lifetimes.stream[rows])
    is_open = np.append(requests["ended"] > serving.stop[requests["process"]], False)
    if lifetimes.weight[rows][is_open[owner]].sum() <= lifetimes.weight[rows].sum() / 2:
        return None
    labels = [capture.labels.index(label) for label in blamed.labels]
    chosen = is_open[:-1] & np.isin(requests["label"], labels)
    ages = serving.stop[requests["process"][chosen]] - requests["began"][chosen]
    count = round(serving.hung_count[chosen].sum()) + int(
        (chosen & ~serving.is_hung & (requests["ended"] == np.inf)).sum()
    )
    return OpenRequests(count or len(ages), float(ages.max()), float(np.median(ages))) if len(ages) else None


def _label_rates(judge: Judge, case: Case, rows: Array, blamed: Blamed) -> Iterator[LabelRate]:
    """Yields each blamed label's rate on the case's own line, leaving out the cases joined to it."""
    names, axes = judge.lifetimes.capture.labels, judge.axes
    for share in case.shares:
        if share.label >= 0 and names[share.label] in blamed.labels:
            served = axes.served(axes.of_requests((share.label,)), judge.lifetimes.process[rows])
            rate = share.growth.times(1 / max(served, 1))
            outcome = None if share.only is None else share.only.name.lower()
            by_outcome = tuple((outcome.name.lower(), each) for outcome, each in share.by_outcome)
            yield LabelRate(names[share.label], rate.value, *rate.bounds(), outcome, by_outcome)


def _segments(lifetimes: Lifetimes, rows: Array) -> tuple[str, ...]:
    segments, rows = lifetimes.capture.segments, lifetimes.capture.rows[lifetimes.index[rows]]
    if (rows["kind"] == Kind.SHM_POOL).all():
        inodes = set(rows["address"].tolist())
        return tuple(segment.name for segment in segments if segment.inode in inodes)
    return tuple(segments[at].name for at in np.unique(rows["address"][rows["kind"] == Kind.SHM]).tolist())


def _with_kind_of_blocks(judge: Judge, case: Case, own: Array, evidence: Growth) -> Growth:
    lifetimes, kinds = judge.lifetimes, judge.lifetimes.kind[own]
    if case.reason == Reason.AMORTIZED:
        return replace(evidence, blocks="container" if case.is_container else "larger-blocks")
    if len(lost := lost_objects.rows_that_keep(judge, case)) and (lifetimes.flags[lost] & Flag.RECYCLABLE).all():
        return replace(evidence, blocks="lost-and-recycled")
    if (lifetimes.flags[own] & Flag.RECYCLABLE).all():
        return replace(evidence, blocks="recycled")
    if np.isin(kinds, (Kind.SHM, Kind.SHM_POOL)).all():
        is_a_region = (kinds == Kind.SHM_POOL).all()
        return replace(evidence, blocks="region" if is_a_region else "segments", segments=_segments(lifetimes, own))
    if lifetimes.is_pool_expansion[own].all():
        return replace(evidence, blocks="pool-steps")
    return replace(evidence, blocks="tensors") if np.isin(kinds, (Kind.TENSORS, Kind.POOLED)).all() else evidence


def _onset(lifetimes: Lifetimes, case: Case, own: Array) -> float:
    """The time at which the leak began, or the cache was full. The reading gives an epoch, which falls at a different
    time in each recycled worker, so for a leak the time of its earliest blocks decides."""
    times = [case.axis.edges(process)[min(case.reading.since, EPOCHS)] for process in _processes(lifetimes, own)]
    if case.verdict == "bounded":
        return float(times[0])
    return float(np.clip(np.quantile(lifetimes.born[own], 0.01), min(times), max(times)))


def _evidence(judge: Judge, case: Case, own: Array) -> Growth:
    lifetimes, reading = judge.lifetimes, case.reading
    edges = case.axis.edges(_processes(lifetimes, own)[0])
    has_onset = case.verdict == "bounded" or reading.since > SLIVER
    return Growth(
        started_at=lifetimes.capture.manifest.started_at,
        since=_onset(lifetimes, case, own) if has_onset else None,
        bursts=tuple((float(edges[first]), float(edges[last + 1])) for first, last in reading.bursts),
        seconds_seen=float(edges[-1] - edges[min(reading.first, EPOCHS)]),
        longest_life=float(edges[-1] - edges[reading.young]) if reading.young < EPOCHS - 2 * SLIVER else 0.0,
        full_size=FullSize(full)
        if case.reason == Reason.LIMITED and (full := limits.full_bytes(judge, case))
        else None,
        notes=tuple(sorted(note.value for note in case.notes)),
        is_exact=not lifetimes.variance[case.rows].any(),
    )


def _leak_evidence(judge: Judge, case: Case, own: Array, finding: Finding, blamed: Blamed, evidence: Growth) -> Growth:
    lifetimes, axes = judge.lifetimes, judge.axes
    with_outcome = None
    if blamed.outcome is not None and case.labels:
        with_outcome = round(axes.served(axes.of_requests(case.labels), lifetimes.process[own], (blamed.outcome,)))
    in_python = bool(finding.site and finding.site.language == "python" and lifetimes.family[own[0]] == 0)
    last_collection = garbage.last_collections(lifetimes.capture)[lifetimes.process[own]].max()
    evidence = replace(
        evidence,
        rates=tuple(_label_rates(judge, case, own, blamed)),
        requests_with_outcome=with_outcome,
        open_requests=_open_requests(lifetimes, own, blamed),
        had_no_full_collection=in_python and bool(last_collection < lifetimes.born[own].min()),
        may_be_turnover=turnover.is_unconfirmed(lifetimes, own),
    )
    return _with_kind_of_blocks(judge, case, own, evidence)


def _held_by(judge: Judge, case: Case, rows: Array) -> HeldBy | None:
    """The holder to show in the finding. If the rows have several, as those of a hung request do, it is that of the
    case's own line. A bounded line whose holder is not known gets None, as no explanation is needed."""
    held_by = judge.holders.of_finding(rows)
    if held_by.reason == "scattered":
        held_by = judge.holders.of_finding(judge.leaked(case))
    if case.reason == Reason.GARBAGE:
        cycle = judge.holders.cycle_of(case.rows)
        is_garbage = cycle or held_by.status == "garbage" or held_by.reason == "shut-down"
        return HeldBy(status="garbage", cycle=cycle) if is_garbage else None
    searched = rows[judge.holders.was_searched[rows]]
    weights = judge.lifetimes.weight[searched]
    telling = searched[weights >= _CRUMB * weights.sum()]
    is_thin = len(searched) < _LEAST_AGREEING_BLOCKS and not judge.holders.are_exact(telling)
    is_thin &= case.reason != Reason.LIMITED
    return None if case.verdict == "bounded" and (held_by.status == "unknown" or is_thin) else held_by


def _of_the_lost(lifetimes: Lifetimes, case: Case, rows: Array, lost: Array) -> Finding:
    """A finding whose stack is that of the `lost` rows. If those objects were recycled, the stack is cut at the site,
    as the frames inside it belong to whoever first allocated them."""
    finding = plain_finding(lifetimes, case.reason, rows, lost)
    if finding.site in finding.stack and (lifetimes.flags[lost] & Flag.RECYCLABLE).all():
        return replace(finding, stack=finding.stack[: finding.stack.index(finding.site) + 1])
    return finding


def _needs_no_advice(judge: Judge, case: Case, cause: KnownCause) -> bool:
    """Whether the known cause is a cache that has stopped growing, and is either small or has no limit to lower."""
    if not cause.is_one_cause or case.verdict != "bounded":
        return False
    return not cause.has_a_limit or (not case.grew_like_a_leak and _size(judge, case) < _WORTH_A_SETTING)


def _accounted_for(judge: Judge, case: Case, left: Array) -> tuple[Array, ...]:
    """A leak has what it has `left`, and the younger blocks of its holder. Its lines may have a cache too."""
    if case.verdict != "leak" or case.reason == Reason.AMORTIZED:
        return (case.all_rows,)
    number, rows = causes.holder(judge, case), judge.survivors(case.all_rows)
    return left, rows[(judge.holders.of_row[rows] == number) & (number != NONE)]


def _at_most_connections(judge: Judge, rows: Array) -> Array:
    time = judge.connections.times[judge.connections.peak]
    return np.asarray(rows[(judge.lifetimes.born[rows] <= time) & (judge.lifetimes.died[rows] > time)])


def _of_connections(judge: Judge, finding: Finding, evidence: Growth, rows: Array) -> Finding:
    connections, lifetimes = judge.connections, judge.lifetimes
    have_closed = connections.closed_at is not None
    kept = lifetimes.weight[rows[lifetimes.died[rows] > lifetimes.serving.stop[lifetimes.process[rows]]]].sum()
    found = OpenConnections(round(connections.count.max()), have_closed, float(kept) * have_closed)
    return replace(
        finding, evidence=replace(evidence, connections=found, bursts=()), rate=Rate(), requests=(), request_bytes=()
    )


def _finding(judge: Judge, case: Case, number: int, sources: Sources) -> Finding:
    lifetimes = judge.lifetimes
    own = judge.leaked(case) if case.verdict == "leak" else judge.survivors(case.rows)
    left = judge.left_by(case)
    if is_of_connections := case.reason in (Reason.CONNECTIONS, Reason.STILL_CONNECTED):
        own = left = _at_most_connections(judge, case.all_rows)
    own = own if len(own) else case.rows
    rows = left if len(left) else own
    finding = plain_finding(lifetimes, case.reason, rows, own, case.stack_ends_at)
    if len(lost := lost_objects.rows_that_keep(judge, case)):
        finding = _of_the_lost(lifetimes, case, rows, lost)
    cause = causes.known_cause(judge, case)
    if cause and _needs_no_advice(judge, case, cause):
        cause = None
    held_by = None if cause and cause.is_an_allocator else _held_by(judge, case, rows)
    if held_by and held_by.cycle and cause and cause.holder:
        cause = None  # it was matched by what held a block while that was still in use
    if held_by:
        held_by = Code(judge.holders, sources, finding, case.all_rows).complete(held_by)
    finding = replace(finding, held_by=held_by, known_cause=cause.name if cause else None)
    finding = lost_objects.at_the_call_into_an_extension(finding, lifetimes, sources)
    blamed = blame_requests(judge, case, lately if len(lately := judge.left_lately_by(case)) else own)
    evidence = replace(_evidence(judge, case, own), case=number)
    finding = replace(
        finding,
        amount=_amount(lifetimes, left),
        rows=_accounted_for(judge, case, left),
        evidence=evidence,
        other_sites=_other_sites(lifetimes, rows, finding.site),
        rate=blamed.rate,
        label=blamed.label,
        labels=blamed.labels,
        outcome=None if blamed.outcome is None else blamed.outcome.name.lower(),
        requests=tuple(blamed.requests),
        request_bytes=tuple(blamed.requests.values()),
        by_log=blamed.by_log if case.verdict != "bounded" and not is_of_connections else None,
    )
    if is_of_connections:
        return _of_connections(judge, finding, evidence, rows)
    # The last of ever larger blocks may have been freed by the end, like all those before it.
    if case.reason in (Reason.SAWTOOTH, Reason.GARBAGE) or (case.reason == Reason.AMORTIZED and not len(left)):
        finding = replace(finding, amount=Amount.exactly(max(_size(judge, case), finding.bytes)))
    if case.verdict == "bounded":
        return replace(
            finding, rate=replace(blamed.rate, per_request=None, per_second=None), requests=(), request_bytes=()
        )
    if case.verdict == "undecided":
        return finding
    cycles = None
    if not blamed.rate.per_request:
        cycles = cycles_of(lifetimes.capture, lifetimes.serving, _processes(lifetimes, rows)[0], finding.bytes)
    return replace(finding, evidence=_leak_evidence(judge, case, own, finding, blamed, evidence), cycles=cycles)


def _size(judge: Judge, case: Case) -> float:
    if case.reason in (Reason.CONNECTIONS, Reason.STILL_CONNECTED):
        return float(judge.lifetimes.weight[_at_most_connections(judge, case.all_rows)].sum())
    size = max(judge.level(case.all_rows), sum(one.reading.height for one in case.with_others()))
    if case.reason != Reason.GARBAGE:
        return size
    # Each collection may free only a part, so the highest pile need be no tooth of a saw.
    lifetimes, born = judge.lifetimes, judge.lifetimes.born[case.all_rows]
    rows = case.all_rows[lifetimes.survives[case.all_rows] | (lifetimes.flags[case.all_rows] & Flag.COLLECTED != 0)]
    return max(size, lifetimes.level(rows, np.linspace(born.min(), born.max(), EPOCHS)).max())


def _is_worth_showing(judge: Judge, case: Case) -> bool:
    if case.verdict == "leak" or (
        case.grew_like_a_leak and (case.verdict == "undecided" or case.reason == Reason.LIMITED)
    ):
        return True  # an all-clear promises that a leak of its size would have shown
    lifetimes, survivors = judge.lifetimes, judge.survivors(case.all_rows)
    is_solid = (
        len(survivors) >= _LEAST_SAMPLES_SHOWN
        or lifetimes.size[survivors].sum() >= _SHOWN_WITH_FEW_SAMPLES
        or case.reading.height
    )
    smallest = _SMALLEST_SHOWN if lifetimes.variance[case.rows].any() else _SMALLEST_SHOWN_IF_EXACT
    return bool(is_solid) and _size(judge, case) >= smallest


def most_unseen(judge: Judge, cases: list[Case]) -> float:
    """The most bytes that a leak could have left unnoticed: the highest upper bound among the lines that are bounded or
    not shown."""

    def high(case: Case) -> float:
        if case.verdict != "bounded":
            return _amount(judge.lifetimes, judge.survivors(case.all_rows)).high
        beside = limits.beside_the_cache(judge, case) if case.reason == Reason.LIMITED else 0
        return max(beside, *(one.reading.unseen for one in case.with_others()))

    return max(
        (high(one) for one in cases if one.verdict == "bounded" or not _is_worth_showing(judge, one)), default=0.0
    )


def _start_up(lifetimes: Lifetimes) -> Iterator[Finding]:
    lasting = lifetimes.survives & lifetimes.serving.is_there_at_the_end[lifetimes.process]
    for family in np.flatnonzero(np.bincount(lifetimes.family)).tolist():
        rows = np.flatnonzero(lifetimes.start_up & lasting & (lifetimes.family == family))
        if lifetimes.weight[rows].sum() >= _SMALLEST_SHOWN:
            yield plain_finding(lifetimes, Reason.START_UP, rows, rows)
    rows = np.flatnonzero(lasting & ~lifetimes.start_up & (lifetimes.untouched > 0))
    if (untouched := float(lifetimes.untouched[rows].sum())) >= _LEAST_UNTOUCHED:
        yield replace(
            plain_finding(lifetimes, Reason.UNTOUCHED, rows, rows), evidence=Growth(untouched=untouched), rows=()
        )


def find_growth(judge: Judge, cases: list[Case], sources: Sources) -> Iterator[Finding]:
    for verdict in ("leak", "undecided", "bounded"):
        chosen = [case for case in cases if case.verdict == verdict and _is_worth_showing(judge, case)]
        chosen.sort(key=lambda case: -_size(judge, case))
        for case in chosen if verdict == "leak" else chosen[:_MOST_SHOWN]:
            yield _finding(judge.within(case.axis.since, case.axis.until), case, cases.index(case), sources)
    if not judge.lifetimes.capture.since:
        yield from _start_up(judge.lifetimes)
