"""Findings that a team knows of, and that its gate leaves out."""

import re
from collections.abc import Sequence

from ..analysis import Analysis
from ..finding import Finding
from .diff import differences, is_alike

_JUDGED = ("leak", "undecided")
_UNDECIDED_SLACK = 1.5
"""An undecided finding may be this many times its size in the baseline. It has no rate to compare, only a size, which
varies much from run to run."""


def _names(finding: Finding) -> list[str]:
    site, held_by = finding.site, finding.held_by
    of_the_site = [f"{site.file}:{site.line}", site.function, site.module] if site else []
    holders = [one.path for one in (held_by, *held_by.also)] if held_by else []
    return [name for name in (*of_the_site, *holders, finding.known_cause) if name]


def matches(pattern: str, finding: Finding) -> bool:
    """Whether the pattern occurs anywhere in the finding's site, holder, known cause or labels.

    `*` and `?` work as in a shell. Brackets are literal, as holders' paths contain them. A finding with several labels
    matches by label only if all of them match.
    """
    expression = ".*".join(re.escape(part).replace(r"\?", ".") for part in re.split(r"\*+", pattern.strip("*")))
    # A pattern that ends in a line number must match all of it: server.py:2 must not match server.py:28.
    search = re.compile(expression + r"(?!\d)" * bool(re.search(r":\d+$", pattern))).search
    return any(map(search, _names(finding))) or (bool(finding.labels) and all(map(search, finding.labels)))


def ignored(analysis: Analysis, patterns: Sequence[str]) -> dict[str, list[Finding]]:
    judged = [one for one in analysis.findings if one.verdict in _JUDGED or (one.full_size and one.full_size.limit)]
    return {pattern: [one for one in judged if matches(pattern, one)] for pattern in patterns}


def in_baseline(analysis: Analysis, baseline: Analysis) -> list[Finding]:
    """The findings that the baseline has too, and that have not become worse."""
    pairs = differences(baseline, analysis)
    known = [one.after for one in pairs if one.after and one.change in ("same", "better")]
    before = [one for one in baseline.findings if one.verdict in _JUDGED]
    served, served_before = (max(sum(one.requests_by_label.values()), 1) for one in (analysis, baseline))
    slack = _UNDECIDED_SLACK * max(served / served_before, 1)

    def most_before(finding: Finding) -> float:
        return max((one.amount.high for one in before if one.amount and is_alike(one, finding)), default=-1)

    return known + [
        one for one in analysis.findings if one.verdict == "undecided" and one.bytes <= slack * most_before(one)
    ]
