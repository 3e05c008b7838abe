"""One holder is one finding, even where it keeps memory of several kinds, and descriptors."""

from dataclasses import replace

from ..evidence import Growth, Handles
from ..finding import Finding
from ..known_causes import BY_NAME

_IN_THE_HEAP = ("heap", "python", "mmap")


def _follows(lead: Finding, other: Finding) -> bool:
    """Whether `other` is only a side effect of the leak `lead`, such as the descriptors of leaked segments, or the
    small heap objects that describe leaked segments or GPU blocks."""
    if other.verdict not in ("leak", "undecided") or other.pid not in lead.pids:
        return False
    if isinstance(other.evidence, Handles):
        return other.reason == "descriptors" and lead.kind == "shm" and other.site == lead.site
    if other.kind not in _IN_THE_HEAP or other.bytes > lead.bytes / 2 or not other.held_by:
        return False
    if other.known_cause and BY_NAME[other.known_cause].follows_shared_memory:
        return lead.kind == "shm"
    return other.held_by.path is not None and other.held_by.path == (lead.held_by and lead.held_by.path)


def _taking_in(lead: Finding, others: list[Finding]) -> Finding:
    assert isinstance(lead.evidence, Growth)
    amounts = {
        "heap": sum(other.bytes for other in others),
        "descriptors": sum(
            one.evidence.last - one.evidence.first for one in others if isinstance(one.evidence, Handles)
        ),
    }
    also_kept = tuple((kind, amount) for kind, amount in amounts.items() if amount)
    return replace(lead, evidence=replace(lead.evidence, also_kept=also_kept))


def joined_across_kinds(findings: list[Finding]) -> list[Finding]:
    leads = [one for one in findings if one.verdict == "leak" and isinstance(one.evidence, Growth)]
    for lead in [one for one in leads if one.kind not in _IN_THE_HEAP]:
        if others := [one for one in findings if _follows(lead, one)]:
            kept = [one for one in findings if not any(one is other for other in others)]
            findings = [_taking_in(one, others) if one is lead else one for one in kept]
    return findings
