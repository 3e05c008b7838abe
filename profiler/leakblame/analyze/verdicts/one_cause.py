"""One holder is one finding, even where it keeps memory of several kinds, threads and descriptors."""

from collections import Counter
from dataclasses import replace

from ..evidence import Growth, Handles, HeldBy, Retention
from ..finding import Finding
from .oom import first_to_run_out

_IN_THE_HEAP = ("heap", "python", "mmap")
_SMALL_BESIDE_THE_HEAP = 0.25
"""A leak of another kind comes first unless it is under this share of the heap's, as there is less of its memory."""
_SCRAP = 0.1
"""What is undecided on a leak's own lines, and is under this share of the leak, is part of it."""
_MOST_GAPS = 3
"""Free memory of over this many times a leak is a finding of its own, as the allocator's settings do more good."""


def _family(finding: Finding) -> str:
    return "heap" if finding.kind in _IN_THE_HEAP else finding.kind or ""


def _paths(held_by: HeldBy | None) -> set[str]:
    return {one.path for one in (held_by, *held_by.also) if one.path} if held_by else set()


def _has_handles(lead: Finding, pile: Finding) -> bool:
    """Whether the threads or descriptors are made along with the items of the leak `lead`."""
    held_by = lead.held_by
    if pile.reason == "threads" and held_by and held_by.has_threads:
        return True
    is_in_its_constructor = bool(held_by and held_by.made_at and held_by.made_at in pile.stack)
    return is_in_its_constructor or (pile.site is not None and pile.site in (lead.site, *lead.other_sites))


def _is_a_threads_own_state(finding: Finding) -> bool:
    innermost = next((frame.file for frame in finding.stack[::-1] if frame.language == "python"), "")
    return innermost.endswith("/threading.py")


def _cycle(finding: Finding) -> set[tuple[str, str]]:
    """The named references on its cycle. Frames of any depth may lie between them."""
    return {(step.type, step.name) for step in finding.held_by.cycle if step.name} if finding.held_by else set()


def _is_the_same_garbage(lead: Finding, other: Finding) -> bool:
    """Whether `other` is more of what the cycle of `lead` keeps, or what the allocator has kept of that. Garbage that
    no heap walk saw goes by the function that made it."""
    if isinstance(other.evidence, Retention):
        return other.bytes < _MOST_GAPS * lead.bytes
    if other.reason != "garbage":
        return False
    functions = {(one.site.file, one.site.function) if one.site else id(one) for one in (lead, other)}
    return _cycle(other) == _cycle(lead) if _cycle(other) else len(functions) == 1


def _follows(lead: Finding, other: Finding) -> bool:
    """Whether `other` is only another part of what `lead` keeps."""
    if other is lead or other.pid not in lead.pids:
        return False
    if lead.reason == "garbage":
        return _is_the_same_garbage(lead, other)
    if lead.reason == "open-connections":
        is_what_they_freed = isinstance(other.evidence, Retention) and other.bytes < _MOST_GAPS * lead.bytes
        return other.reason == "descriptors" or is_what_they_freed
    if isinstance(other.evidence, Retention):
        are_gaps = other.evidence.rises_with_the_heap and other.bytes < _MOST_GAPS * lead.bytes
        return are_gaps and _family(lead) == "heap"
    if other.verdict not in ("leak", "undecided"):
        return False
    if lead.is_of_a_pile and other.reason == "stuck":  # in flight, a request may have only its method for a label
        return other.label in (None, *lead.labels, *(one.split()[0] for one in lead.labels))
    if lead.is_of_a_pile and other.is_of_a_pile and other.labels.keys() <= lead.labels.keys():
        return True
    if isinstance(other.evidence, Handles):
        return other.reason in ("threads", "descriptors") and _has_handles(lead, other)
    if not isinstance(other.evidence, Growth) or not isinstance(lead.evidence, Growth):
        return False
    if other.held_by and other.held_by.is_weak:
        return not (lead.held_by and lead.held_by.is_weak)
    if not lead.held_by or not lead.held_by.path or not other.held_by:
        return False
    is_a_scrap = other.verdict == "undecided" and other.bytes < _SCRAP * lead.bytes
    if is_a_scrap and other.site in (lead.site, *lead.other_sites):
        return True
    if lead.held_by.has_threads and _is_a_threads_own_state(other):
        return other.bytes < lead.bytes
    if other.held_by.status == "unknown":
        return lead.held_by.made_at in other.stack and other.bytes < lead.bytes
    return _family(other) != _family(lead) and other.held_by.path in _paths(lead.held_by)


def _taking_in(lead: Finding, other: Finding) -> Finding:
    growth, held_by = lead.evidence, lead.held_by
    assert isinstance(growth, Growth)
    amounts = Counter(dict(growth.also_kept))
    if isinstance(other.evidence, Handles):
        amounts[other.reason] += other.evidence.last - other.evidence.first
    elif isinstance(other.evidence, Retention):
        amounts["gaps"] += other.bytes
    elif other.reason == "stuck":
        return lead
    elif _family(other) != _family(lead):
        amounts[_family(other)] += other.bytes
    elif lead.amount and other.amount:
        lead = replace(lead, amount=lead.amount + other.amount)
        if other.is_of_a_pile and lead.rate.per_request and other.rate.per_request:
            lead = replace(lead, rate=replace(lead.rate, per_request=lead.rate.per_request + other.rate.per_request))
    if held_by and held_by.freed_bytes is not None and other.held_by and other.held_by.path in _paths(held_by):
        held_by = replace(held_by, freed_bytes=held_by.freed_bytes + (other.held_by.freed_bytes or 0))
    soonest = first_to_run_out(one.time_left for one in (lead, other))
    evidence = replace(growth, also_kept=tuple(amounts.items()))
    sites = tuple(site for site in dict.fromkeys((*lead.other_sites, other.site)) if site and site != lead.site)
    lead = replace(lead, rows=lead.rows + other.rows, levels=lead.levels + other.levels)
    return replace(lead, evidence=evidence, held_by=held_by, time_left=soonest, other_sites=sites)


def with_what_it_left_free(finding: Finding, free: float) -> Finding | None:
    """The finding with this much free memory as its own, if it is garbage that can have left as much. Else None."""
    if finding.reason != "garbage" or not isinstance(growth := finding.evidence, Growth) or free > finding.bytes:
        return None
    amounts = dict(growth.also_kept)
    amounts["gaps"] = amounts.get("gaps", 0) + free
    return replace(finding, evidence=replace(growth, also_kept=tuple(amounts.items())))


def joined_across_kinds(findings: list[Finding]) -> list[Finding]:
    def precedence(finding: Finding) -> float:
        return -finding.bytes * (_SMALL_BESIDE_THE_HEAP if finding.kind in _IN_THE_HEAP else 1)

    found = dict(enumerate(findings))
    leaks = [
        at
        for at, one in found.items()
        if isinstance(one.evidence, Growth)
        and (one.verdict == "leak" or one.evidence.connections or (one.reason == "garbage" and _cycle(one)))
    ]
    for lead in sorted(leaks, key=lambda at: precedence(found[at])):
        while lead in found and (others := [at for at in found if _follows(found[lead], found[at])]):
            found[lead] = _taking_in(found[lead], found.pop(others[0]))
    return list(found.values())
