"""One holder is one finding, and two holders are two."""

from collections import defaultdict
from dataclasses import replace

import numpy as np

from ...capture.format.image import Array
from ...capture.format.layout import Flag
from ..holders.table import NONE
from ..stats.grouping import distinct, groups, joined
from ..stats.model import Reason
from ..stats.tally import EPOCHS
from .case import Case
from .doubts import with_doubts
from .judge import Judge

_VERDICTS = ("leak", "undecided", "bounded")
_LARGEST_SCRAP = 128 << 10
_LEAST_LOST = 2
_LEAST_SHARE = 0.005
"""The least share of a line's leak that a second holder needs, to be a finding of its own."""
_LEAST_BLOCKS_TO_SPLIT = 8
"""A holder gets a finding of its own once heap walks found this many of the line's blocks under it.
A stale pointer can claim a few."""
_MOST_SCRAP_ROWS = 16
"""A bounded line with fewer rows than this has too few to say that it stopped, so it may join its holder's leak."""


def known_holder(judge: Judge, case: Case) -> int:
    """The number of the case's holder, if that has a path and is not weak; or else NONE.
    A weak container only grows with what something else keeps."""
    number = judge.holder_of(case)
    if number == NONE and case.along:  # what joined it has other holders, so its finding would show that of its line
        number = judge.holders.main_one(judge.leaked(case))
    held_by = judge.holders.held_by(number)
    return number if held_by.status == "held" and not held_by.is_weak else NONE


def may_have_one_cause(judge: Judge, one: Case, other: Case) -> bool:
    """Whether two cases may have one cause.
    They have not if they have different holders, or one is held and one lost."""
    statuses = {judge.holders.held_by(judge.holder_of(case)).status for case in (one, other)}
    holders = {known_holder(judge, case) for case in (one, other)}
    return statuses != {"held", "lost"} and len(holders - {NONE}) < 2


def split(judge: Judge, line: Case) -> list[Case]:
    """Splits a leaking line into a case for each holder that it fills.
    It stays whole unless one of those leaks alone."""
    holders = judge.holders
    if line.verdict != "leak":
        return [line]
    leaked = judge.leaked(line)
    walked = leaked[holders.was_searched[leaked]]
    large = [
        number
        for number, share in holders.shares(leaked).items()
        if share >= _LEAST_SHARE
        and holders.held_by(number).status in ("held", "lost")
        and (holders.of_row[walked] == number).sum() >= _LEAST_BLOCKS_TO_SPLIT
    ]
    if len(large) < 2:
        return [line]
    # The few with some other holder go with rows like them. So do those that were freed, which tell of lifetimes.
    of_row = holders.of_row[line.rows]
    is_other = ~np.isin(of_row, large) | ~judge.lifetimes.survives[line.rows]
    of_row[is_other] = holders.like(line.rows[is_other], walked[np.isin(holders.of_row[walked], large)])
    parts = [judge.assess(rows, EPOCHS - line.reading.young) for rows in groups(of_row, line.rows)]
    return parts if any(part.verdict == "leak" for part in parts) else [line]


def pool(judge: Judge, thin: list[Case]) -> list[Case]:
    """Judges together the thin cases that have one holder. Their whole replaces them only if it is a leak."""
    under = defaultdict(list)
    for case in thin:
        under[known_holder(judge, case)].append(case)
    found = under.pop(NONE, [])
    for members in under.values():
        whole = None
        if len(members) > 1:
            whole = with_doubts(judge, judge.assess(joined([case.rows for case in members])))
        found += [whole] if whole and whole.verdict == "leak" else members
    return found


def _is_other_label_of_its_line(judge: Judge, one: Case, other: Case) -> bool:
    """Whether the two are leaks on one line under different labels.
    Those were parted as their rates differ, and each keeps its own."""
    are_apart = bool(one.labels and other.labels) and not set(one.labels) & set(other.labels)
    if not are_apart or not one.verdict == other.verdict == "leak":
        return False
    sites = [set(distinct(judge.lifetimes.site[case.rows])) for case in (one, other)]
    return bool(sites[0] & sites[1])


def _together(judge: Judge, lead: Case, others: list[Case]) -> Case:
    """The lead, joined by the others.
    A finding's rate is over its lead's labels. So where the others add labels, their rows are judged with it."""
    adding = [case for case in others if lead.labels and not case.is_container and set(case.labels) - set(lead.labels)]
    adding = [case for case in adding if case.verdict == "leak" and not case.reading.growth]
    if adding:
        whole = judge.assess(joined([case.rows for case in (lead, *adding)]))
        if whole.verdict == "leak":
            lead = whole.joined_by(*(along for case in (lead, *adding) for along in case.along))
            others = [case for case in others if case not in adding]
    return lead.joined_by(*others)


def _precedence(judge: Judge, case: Case) -> tuple[int, bool, bool, float]:
    """A sort key: the case with the lowest leads its group.
    A lead gives its finding the line and the requests, so they must be ones to trust."""
    return _VERDICTS.index(case.verdict), case.is_container, judge.is_recycled(case), -judge.level(case.rows)


def join_groups(judge: Judge, cases: list[Case], causes: list[object]) -> list[Case]:
    """Joins the cases that have equal causes. `causes` has one for each case, and a case with None stays alone."""
    by_cause: dict[object, list[list[Case]]] = defaultdict(list)
    found = [case for case, cause in zip(cases, causes, strict=True) if cause is None]
    shared = [(case, cause) for case, cause in zip(cases, causes, strict=True) if cause is not None]
    for case, cause in sorted(shared, key=lambda pair: _precedence(judge, pair[0])):
        homes = [group for group in by_cause[cause] if not _is_other_label_of_its_line(judge, case, group[0])]
        home = next((group for group in homes if set(case.labels) & set(group[0].labels)), next(iter(homes), None))
        if home is None:
            by_cause[cause].append([case])
        else:
            home.append(case)
    return found + [_together(judge, lead, others) for several in by_cause.values() for lead, *others in several]


def join(judge: Judge, cases: list[Case]) -> list[Case]:
    """Joins the leaks, undecided cases and bounded scraps that have one holder. The cases must be of one family."""
    growing = {known_holder(judge, case) for case in cases if case.verdict != "bounded"} - {NONE}
    causes: list[object] = []
    for case in cases:
        is_thin = len(case.rows) < _MOST_SCRAP_ROWS and judge.lifetimes.size[case.rows].max() < _LARGEST_SCRAP
        is_a_scrap = case.reason in (Reason.WARM_UP, Reason.FILLED) and is_thin
        may_join = growing and (case.verdict != "bounded" or is_a_scrap)
        causes.append(known_holder(judge, case) if may_join and known_holder(judge, case) in growing else None)
    return join_groups(judge, cases, causes)


def _blamed_on_the_lost(judge: Judge, case: Case, everything: Array) -> Case:
    held_by = judge.holders.held_by(judge.holder_of(case))
    if case.verdict != "leak" or not held_by.is_behind_lost:
        return case
    holders, lifetimes = judge.holders, judge.lifetimes
    every_holder = {number: holders.held_by(number) for number in np.unique(holders.of_row[everything]).tolist()}
    causes = [number for number, one in every_holder.items() if one.lost_type and not one.is_behind_lost]
    lost = everything[np.isin(holders.of_row[everything], causes)]
    own = lost[holders.of_row[lost] == holders.number_of(replace(held_by, is_behind_lost=False))]
    is_on_their_line = np.isin(lifetimes.site[lost], lifetimes.site[own])
    # A tuple or list may have been made by an earlier user. Its table, or what was lost with it, was not.
    sure = lost[is_on_their_line & (lifetimes.flags[lost] & Flag.RECYCLABLE == 0)]
    rows = sure if len(sure) >= _LEAST_LOST else own
    return replace(case, blamed_rows=rows) if len(rows) >= _LEAST_LOST else case


def join_to_lost_objects(judge: Judge, cases: list[Case]) -> list[Case]:
    """Joins the cases that one type of lost object keeps, and blames the line that made that object.
    The object with a reference too many is the cause. What it keeps was made by innocent lines."""
    held_by = {case: judge.holders.held_by(judge.holder_of(case)) for case in cases if case.verdict != "bounded"}
    keeping = {one.lost_type for one in held_by.values() if one.lost_type and one.is_behind_lost}
    if not keeping:
        return cases
    everything = judge.survivors(joined([one.rows for case in cases for one in case.with_others()]))

    def cause(case: Case) -> str | None:
        """The type of lost object that the case is joined under, or None.
        The code that misses one reference often misses another. Scraps and recycled objects cannot show if not."""
        own = held_by[case].lost_type if case in held_by else None
        has_no_say = case.verdict == "undecided" or judge.is_recycled(case)
        return own if own in keeping else min(keeping) if own and has_no_say else None

    whole = join_groups(judge, cases, [cause(case) for case in cases])
    return [_blamed_on_the_lost(judge, case, everything) for case in whole]
