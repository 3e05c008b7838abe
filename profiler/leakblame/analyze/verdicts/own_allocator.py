"""Growth inside a library's own allocator. Its blocks are not seen, but the pages that it fills are, and so are the
lines at which it maps more."""

from dataclasses import replace

from ..evidence import Growth, OwnAllocator, Unseen
from ..finding import Amount, Finding
from ..stats.grouping import joined
from ..tables.lifetimes import Lifetimes
from ..tables.progress import Axes
from .unseen import library_of
from .watched import rate_between

_LEAST_MAPPINGS = 3
_LATE = 0.5
"""The library must have mapped more after this share of the growth, which shows that what is live in it still grows."""


def _as_one(filling: Finding, mapping: Finding, lifetimes: Lifetimes, axes: Axes) -> Finding:
    inside, growth, (level,) = filling.evidence, mapping.evidence, filling.levels
    assert isinstance(inside, Unseen) and isinstance(growth, Growth)
    born, (start, end) = lifetimes.born[joined(list(mapping.rows))], level.times[[0, -1]]
    is_a_leak = inside.is_steady and len(born) >= _LEAST_MAPPINGS and born.max() > start + _LATE * (end - start)
    if mapping.verdict != "leak" and (not is_a_leak or filling.known_cause):
        levels, rows = filling.levels + mapping.levels, mapping.rows
        return replace(filling, stack=mapping.stack, site=mapping.site, levels=levels, rows=rows)
    total = max(filling.bytes + mapping.bytes, float(level.bytes[-1] - level.bytes[0]))
    own = OwnAllocator(inside.library, total - mapping.bytes)
    return replace(
        mapping,
        verdict="leak",
        reason="steady",
        evidence=Growth(
            case=growth.case, started_at=growth.started_at, seconds_seen=float(end - start), own_allocator=own
        ),
        amount=Amount.exactly(total),
        rate=rate_between(axes, start, end, total),
        held_by=None,
        requests=(),
        request_bytes=(),
        levels=filling.levels,
    )


def joined_to_their_lines(findings: list[Finding], lifetimes: Lifetimes, axes: Axes) -> list[Finding]:
    """Makes one finding of mappings that fill, and of the line at which their library maps more."""
    for filling in [one for one in findings if isinstance(one.evidence, Unseen) and one.evidence.library]:
        mappings = [
            one
            for one in findings
            if isinstance(one.evidence, Growth)
            and (one.kind, one.pid) == ("mmap", filling.pid)
            and one.verdict != "bounded"
            and library_of(one.stack) == library_of(filling.stack)
        ]
        if mapping := max(mappings, key=lambda one: one.bytes, default=None):
            findings = [one for one in findings if one is not filling and one is not mapping]
            findings.append(_as_one(filling, mapping, lifetimes, axes))
    return findings
