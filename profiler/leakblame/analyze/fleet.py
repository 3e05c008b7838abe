"""Matches findings across captures, to merge replicas or to compare two runs."""

import copy
from collections import defaultdict
from collections.abc import Hashable, Sequence

from ..capture.sources import Sources
from ..sizes import format_size
from .analysis import Analysis
from .finding import MOST_REQUESTS, Finding, worst_first


def cause(finding: Finding) -> Hashable:
    """The same across releases: no line number, and no folder."""
    site = finding.site
    where = (site.file.rpartition("/")[2], site.function.partition("+0x")[0]) if site else finding.reason
    family = "heap" if finding.kind in ("heap", "python", "mmap") else finding.kind
    return family, where, finding.label, finding.facts.get("allocator")


def _merge(found: list[tuple[str, Finding]], replicas: int) -> Finding:
    found = sorted(found, key=lambda pair: -(pair[1].bytes or 0))
    findings, names = [finding for _, finding in found], list(dict.fromkeys(name for name, _ in found))
    lead = copy.copy(findings[0])
    for field in ("bytes", "bytes_low", "bytes_high"):
        setattr(lead, field, None if lead.bytes is None else sum(getattr(one, field) or 0 for one in findings))
    seen = sum(one.requests_seen or 0 for one in findings)
    if seen and all(one.bytes_per_request_low is not None for one in findings):
        for field in ("bytes_per_request", "bytes_per_request_low", "bytes_per_request_high"):
            setattr(lead, field, sum(getattr(one, field) * (one.requests_seen or 0) for one in findings) / seen)
        lead.requests_seen = seen
    held = sorted(
        (pair for one in findings for pair in zip(one.requests, one.request_bytes, strict=False)), key=lambda p: -p[1]
    )
    if held:
        lead.requests, lead.request_bytes = ([pair[at] for pair in held[:MOST_REQUESTS]] for at in (0, 1))  # type: ignore[assignment]
    where = (
        f"all {replicas} replicas"
        if len(names) == replicas
        else f"{len(names)} of {replicas} replicas ({', '.join(names[:5])})"
    )
    more = f", {format_size(lead.bytes or 0)} in all. The largest is {names[0]}:" if len(names) > 1 else "."
    lead.details = [f"In {where}{more}", *lead.details]
    lead.facts = {**lead.facts, "replicas": names, "replicas_total": replicas}
    return lead


def merge(analyses: Sequence[Analysis]) -> list[Finding]:
    """One finding for each cause, which says which replicas have it."""
    if len(analyses) == 1:
        return analyses[0].findings
    by_cause: dict[Hashable, list[tuple[str, Finding]]] = defaultdict(list)
    for analysis in analyses:
        sources = Sources(analysis.capture)
        for at, finding in enumerate(analysis.findings):
            single = finding.verdict in ("worker-died", "limit", "orphan") and (id(analysis), at)
            line = finding.site and (sources.line(finding.site) or finding.site.line)
            by_cause[finding.verdict, cause(finding), line, single].append((str(analysis.capture.path), finding))
    return worst_first([_merge(found, len(analyses)) for found in by_cause.values()])
