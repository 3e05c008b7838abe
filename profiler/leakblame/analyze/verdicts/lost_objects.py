"""Finds the line to blame for Python objects that have a reference too many. The cause is the extension that kept it,
and not the lines that made what the objects refer to."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ...capture.format.image import Array
from ...capture.format.layout import Flag
from ...capture.stacks import Frame
from ...capture.symbols.source_lines import Sources
from ...text import file_name
from ..finding import Finding
from ..growth.case import Case
from ..growth.judge import Judge
from ..holders.code import extensions_on
from ..tables import blame
from ..tables.lifetimes import Lifetimes

_LEAST_LOST = 2
"""The fewest rows of lost objects that are needed to move the blame to their line."""
_MOST_STACKS = 2000
_MOST_EXTENSIONS = 3
_MOST_CALLERS = 2


def rows_that_keep(judge: Judge, case: Case) -> Array:
    """The rows of the lost objects that keep a leak's blocks, if it has only those for a holder."""
    holders, lifetimes, held_by = judge.holders, judge.lifetimes, judge.held_by(case)
    if case.verdict != "leak" or not held_by.is_behind_lost:
        return case.rows[:0]
    seen = [one[-1].held_by for one in holders.sightings]
    causes = [number for number, one in enumerate(seen) if one.lost_type and not one.is_behind_lost]
    lost = np.flatnonzero(np.isin(holders.of_row, causes) & lifetimes.survives & ~lifetimes.start_up)
    own = lost[holders.of_row[lost] == holders.number_of(replace(held_by, is_behind_lost=False))]
    # A recycled tuple or list has the stack of its first user. Prefer the line's other lost rows, such as its table.
    sure = lost[np.isin(lifetimes.site[lost], lifetimes.site[own]) & (lifetimes.flags[lost] & Flag.RECYCLABLE == 0)]
    rows = sure if len(sure) >= _LEAST_LOST else own
    return np.asarray(rows if len(rows) >= _LEAST_LOST else rows[:0])


def _named(extension: str, lifetimes: Lifetimes, sources: Sources) -> str:
    files, package = (
        " or ".join([file_name(extension), *sources.helpers(extension)]),
        lifetimes.capture.package_of(extension),
    )
    return f"{files} of {sources.release(package) or file_name(package)}" if package else files


def _ever_wider(finding: Finding, site: Frame, table: blame.Blame) -> Iterator[Array]:
    """Masks of the stacks that end in the site's function, then of those beneath each line that calls it."""
    functions = {frame.function for frame in finding.stack if (frame.file, frame.line) == (site.file, site.line)}
    lines = [at for at, one in enumerate(table.sites) if one.file == site.file and one.function in functions]
    yield np.isin(table.site_of, lines)
    callers = [one for one in finding.stack if blame.owner(one) == blame.Owner.USER and one.function not in functions]
    for caller in callers[::-1][:_MOST_CALLERS]:
        is_beneath = [False]
        for parent, frame in zip(table.chains.parents[1:], table.chains.frames[1:], strict=True):
            is_beneath.append(is_beneath[parent] or frame == caller)
        yield np.array(is_beneath)[table.chain_of]


def _calls(lifetimes: Lifetimes, is_near: Array) -> dict[int, list[tuple[int, list[str]]]]:
    """For each site among these stacks that calls extensions, its stacks that do, with those extensions."""
    stacks, table = lifetimes.capture.stacks, lifetimes.blame
    is_a_leaf = np.bincount(stacks.parents[1:], minlength=len(stacks.parents)) == 0
    calls: dict[int, list[tuple[int, list[str]]]] = {}
    for leaf in np.flatnonzero(is_a_leaf & is_near & ~table.importing)[-_MOST_STACKS:].tolist():
        if extensions := extensions_on(blame.called_by_the_user(stacks.path(leaf))):
            calls.setdefault(int(table.site_of[leaf]), []).append((leaf, extensions))
    return calls


def at_the_call_into_an_extension(finding: Finding, lifetimes: Lifetimes, sources: Sources) -> Finding:
    """If no extension has been named for lost objects, moves the finding to the line that hands them to one. That is
    its own line, or else the only other that calls one, in its function or beneath the nearest caller that leads to
    any. The stacks of freed blocks show such calls."""
    held_by, site, table = finding.held_by, finding.site, lifetimes.blame
    if not held_by or not held_by.lost_type or held_by.package or not site or blame.owner(site) != blame.Owner.USER:
        return finding
    stacks = lifetimes.capture.stacks
    calls = next(filter(None, (_calls(lifetimes, near) for near in _ever_wider(finding, site, table))), {})
    own = [at for at in calls if table.sites[at].line == site.line]
    if len(chosen := own or list(calls)) != 1:
        return finding
    counts = Counter(file for _, files in calls[chosen[0]] for file in set(files))
    line, frames = table.sites[chosen[0]], blame.shown(stacks.path(calls[chosen[0]][0][0]))
    names = [_named(file, lifetimes, sources) for file, _ in counts.most_common(_MOST_EXTENSIONS)]
    held_by = replace(held_by, made_at=site, called=tuple(names))
    stack = frames[: frames.index(line) + 1] if line in frames else finding.stack
    return replace(finding, site=line, stack=tuple(stack), held_by=held_by)
