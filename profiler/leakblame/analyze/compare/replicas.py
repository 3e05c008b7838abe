"""Matches findings across captures, to merge replicas or to compare two runs."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import replace

from ..analysis import Analysis
from ..evidence import Bundled, Retention
from ..finding import MOST_REQUESTS, Amount, Finding, Rate, Replicas, worst_first


def cause(finding: Finding) -> Hashable:
    """A key that identifies a finding's cause across releases. It leaves out the line number and the directory."""
    site = finding.site
    where = (site.file.rpartition("/")[2], site.function.partition("+0x")[0]) if site else finding.reason
    family = "heap" if finding.kind in ("heap", "python", "mmap") else finding.kind
    allocator = finding.evidence.allocator if isinstance(finding.evidence, Retention | Bundled) else None
    return family, where, finding.label, allocator


def _merged_rate(rates: list[Rate]) -> Rate:
    """The replicas' combined rate. Bytes per request are averaged over all requests, and bytes per second are
    summed."""
    seen, rate = sum(one.requests_seen or 0 for one in rates), rates[0]
    if rate.per_second is not None:
        rate = replace(rate, per_second=sum(one.per_second or 0 for one in rates))
    totals = [one.per_request.times(one.requests_seen or 0) for one in rates if one.per_request]
    if seen and len(totals) == len(rates):
        rate = replace(rate, per_request=sum(totals, Amount.exactly(0)).times(1 / seen), requests_seen=seen)
    return rate


def _merge(found: list[tuple[str, Finding]], total: int) -> Finding:
    found = sorted(found, key=lambda pair: -pair[1].bytes)
    findings = [finding for _, finding in found]
    largest = findings[0]
    merged = replace(
        largest,
        amount=largest.amount and sum((one.amount for one in findings if one.amount), Amount.exactly(0)),
        rise_bytes=sum(one.rise_bytes for one in findings),
        rate=_merged_rate([one.rate for one in findings]),
        replicas=Replicas(tuple(dict.fromkeys(name for name, _ in found)), total, largest, tuple(found)),
    )
    if len({tuple(c.field for c in one.by_log.comparison.conditions) if one.by_log else () for one in findings}) > 1:
        merged = replace(merged, by_log=None)
    held = [pair for one in findings for pair in zip(one.requests, one.request_bytes, strict=False)]
    if worst := sorted(held, key=lambda pair: -pair[1])[:MOST_REQUESTS]:
        return replace(merged, requests=tuple(id for id, _ in worst), request_bytes=tuple(size for _, size in worst))
    return merged


def _with_several_holders(analyses: Sequence[Analysis]) -> set[Hashable]:
    """The causes that have several holders within one replica. Only these are told apart by holder when merging, as a
    replica that made no heap walk would otherwise never match the others."""
    paths = defaultdict(set)
    for at, analysis in enumerate(analyses):
        for finding in analysis.findings:
            if finding.held_by and finding.held_by.path:
                paths[at, cause(finding)].add(finding.held_by.path)
    return {shared for (_, shared), own in paths.items() if len(own) > 1}


def merge(analyses: Sequence[Analysis]) -> list[Finding]:
    """One finding for each cause, which says which replicas have it."""
    if len(analyses) == 1:
        return analyses[0].findings
    by_cause: dict[Hashable, list[tuple[str, Finding]]] = defaultdict(list)
    several = _with_several_holders(analyses)
    for analysis in analyses:
        for at, finding in enumerate(analysis.findings):
            single = finding.verdict in ("worker-died", "limit", "orphan") and (id(analysis), at)
            line = finding.site and (analysis.sources.line(finding.site) or finding.site.line)
            holder = finding.held_by.path if finding.held_by and cause(finding) in several else None
            by_cause[finding.verdict, cause(finding), line, holder, single].append(
                (str(analysis.capture.path), finding)
            )
    rise = sum(max(one.rise.bytes, 0) for one in analyses if one.rise)
    return worst_first([replace(_merge(found, len(analyses)), whole_rise=rise) for found in by_cause.values()])
