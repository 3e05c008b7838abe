"""Converts a finding to a dictionary with the public field names, which the JSON and the pandas tables share."""

from typing import Any

from ..analyze import evidence as kinds
from ..analyze.finding import Finding
from ..analyze.peak_evidence import ByLog
from .sentences import words

_MOST_NAMES = 100
_COUNT_OF = {"error": "failed_requests", "aborted": "aborted_requests", "in_flight": "hung_requests"}


def _growth_facts(finding: Finding, growth: kinds.Growth) -> dict[str, Any]:
    facts: dict[str, Any] = {}
    if finding.verdict == "leak" and growth.since is not None:
        facts |= {"since": round(growth.since, 3), "since_at": round(growth.started_at + growth.since, 3)}
    if growth.longest_life:
        facts["longest_life"] = round(growth.longest_life, 3)
    if growth.bursts:
        facts["bursts"] = [[round(start, 3), round(end, 3)] for start, end in growth.bursts]
    if growth.rates:
        facts["rates"] = {
            rate.label: {
                "bytes_per_request": round(rate.per_request, 2),
                "bytes_per_request_low": round(rate.low, 2),
                "bytes_per_request_high": round(rate.high, 2),
                "outcome": rate.outcome,
                "by_outcome": {outcome: round(each, 2) for outcome, each in rate.by_outcome},
            }
            for rate in growth.rates
        }
    if growth.requests_with_outcome and finding.outcome:
        facts[_COUNT_OF[finding.outcome]] = growth.requests_with_outcome
    if waiting := growth.open_requests:
        facts["open_requests"] = {
            "count": waiting.count,
            "oldest_seconds": round(waiting.oldest_seconds, 3),
            "median_seconds": round(waiting.median_seconds, 3),
        }
    if growth.notes:
        facts["notes"] = list(growth.notes)
    if growth.connections:
        most = growth.connections.most
        facts |= {"connections": most, "bytes_per_connection": round(finding.bytes / max(most, 1))}
    if growth.own_allocator:
        facts["allocator"] = growth.own_allocator.library
    if growth.also_kept:
        facts["also_kept"] = {kind: round(amount) for kind, amount in growth.also_kept}
    if growth.segments:
        facts["segments"] = list(growth.segments[:_MOST_NAMES])
    return facts


def _own_facts(finding: Finding) -> dict[str, Any]:
    match found := finding.evidence:
        case kinds.Growth():
            return _growth_facts(finding, found)
        case kinds.Handles():
            return {"first_count": found.first, "last_count": found.last}
        case kinds.Death():
            return {
                "time": found.process.ended,
                "signal": found.process.signal,
                "exit_code": found.process.exit_code,
                "oom_killed": found.oom_killed,
                "replaced_by": found.heir and found.heir.pid,
                "segments": list(found.segments[:_MOST_NAMES]),
            }
        case kinds.Stuck():
            return {"threads": [[frame._asdict() for frame in frames] for frames in found.threads]}
        case kinds.Kill():
            return {
                "limit_bytes": found.limit and round(found.limit),
                "use_bytes": round(found.use),
                "allocation_bytes": finding.bytes,
                "least_limit_bytes": found.least_limit if found.at_own_limit else None,
                "at_own_limit": bool(found.at_own_limit),
            }
        case kinds.GpuFull():
            return {
                "device": found.device,
                "time": found.time,
                "times": found.times,
                "limit_bytes": found.total and round(found.total),
                "free_bytes": found.free and round(found.free),
                "use_bytes": round(found.in_use),
                "cached_bytes": round(found.cached),
                "allocation_bytes": finding.bytes,
            }
        case kinds.Throttling():
            return {"limit_bytes": round(found.high), "use_bytes": finding.bytes}
        case kinds.JvmHeap():
            return {f"{name}_bytes": round(getattr(found, name)) for name in ("used", "committed", "old")}
        case kinds.Copied():
            return {"workers": found.workers, "freeze_would_help": found.freeze == "would-help"}
        case kinds.LeftBehind():
            return {"count": found.count, "program" if finding.reason == "processes" else "mount": found.name}
        case kinds.Remainder():
            return {"parts": {name: round(size) for name, size in found.parts}}
        case kinds.Logs() | kinds.MappedFiles():
            return {"files": list(found.paths)}
        case kinds.Orphans():
            return {"segments": list(found.names[:_MOST_NAMES]), "signal": found.creator.signal}
        case kinds.Retention() | kinds.Bundled():
            return {"allocator": found.allocator}
        case kinds.TorchCache():
            return {"allocator": "pytorch", "allocated_bytes": found.used, "reserved_bytes": found.reserved}
        case kinds.Unseen():
            return {}


def of_the_log(by_log: ByLog | None) -> dict[str, Any]:
    if not by_log:
        return {"when": [], "log": None}
    counts = by_log.comparison._asdict()
    when = [
        {"field": field, test: list(value) if isinstance(value, tuple) else value}
        for field, test, value in counts.pop("conditions")
    ]
    groups = [{"value": value, "share": round(share, 4)} for value, share in by_log.groups]
    return {"when": when, "log": counts | {"groups": groups}}


def facts(finding: Finding) -> dict[str, Any]:
    found = _own_facts(finding) | (of_the_log(finding.by_log) if finding.by_log else {})
    if full := finding.full_size:
        found |= {"full_bytes": round(full.bytes), "passes_limit": bool(full.limit)}
    if finding.is_major:
        found["is_major"] = True
    if finding.known_cause:
        found["known_cause"] = finding.known_cause
    if finding.cycles:
        found |= {"cycles": finding.cycles.count, "bytes_per_cycle": round(finding.cycles.bytes_each)}
    if finding.time_left:
        found["seconds_left"] = finding.time_left.seconds
    if finding.replicas:
        found |= {"replicas": list(finding.replicas.names), "replicas_total": finding.replicas.total}
    return found


def _held_by(held_by: kinds.HeldBy) -> dict[str, Any]:
    same = {name: getattr(held_by, name) for name in ("status", "path", "container", "items", "max_items", "reason")}
    return same | {
        "type": held_by.lost_type,
        "library": held_by.library,
        "through": next(iter(held_by.insides), None),
        "item_type": held_by.item and held_by.item.type,
        "also": [one.path for one in held_by.also],
        "freed_bytes": None if held_by.freed_bytes is None else round(held_by.freed_bytes),
        "cycle": [step.type for step in held_by.cycle],
        "package": held_by.package,
    }


def fields(finding: Finding) -> dict[str, Any]:
    said, amount, rate = words(finding), finding.amount, finding.rate
    bounded_rate = rate.per_request if rate.has_bounds else None
    return {
        "verdict": finding.verdict,
        "kind": finding.kind,
        "pid": finding.pid,
        "bytes": amount and round(amount.value),
        "summary": said.summary,
        "advice": said.advice,
        "reason": finding.reason,
        "details": said.details,
        "bytes_low": amount and round(amount.low),
        "bytes_high": amount and round(amount.high),
        "rise_bytes": round(finding.rise_bytes),
        "label": finding.label,
        "labels": dict(finding.labels),
        "outcome": finding.outcome,
        "attribution": rate.attribution,
        "bytes_per_request": rate.per_request and rate.per_request.value,
        "bytes_per_request_low": bounded_rate and bounded_rate.low,
        "bytes_per_request_high": bounded_rate and bounded_rate.high,
        "bytes_per_second": rate.per_second,
        "requests_seen": rate.requests_seen,
        "requests": list(finding.requests),
        "request_bytes": list(finding.request_bytes),
        "stack": list(finding.stack),
        "site": finding.site,
        "other_sites": list(finding.other_sites),
        "held_by": finding.held_by and _held_by(finding.held_by),
        "pids": list(finding.pids),
        "facts": facts(finding),
    }
