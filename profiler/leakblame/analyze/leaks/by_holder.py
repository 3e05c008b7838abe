"""Splits and joins cases so that there is one finding for each holder."""

from collections import defaultdict
from dataclasses import replace

import numpy as np

from ...capture.format.image import Array
from ...capture.format.layout import Flag
from ..holders.matching import NONE
from ..stats.grouping import distinct, groups, joined
from ..stats.model import Reason
from ..stats.tally import EPOCHS
from .case import Case
from .doubts import with_doubts
from .judge import Judge

_VERDICTS = ("leak", "undecided", "bounded")
_STILL_GROWING = (Reason.RECENT, Reason.CONCAVE, Reason.PAUSED, Reason.THIN, Reason.MAYBE_WARMING)
_FRAGMENT_BLOCK_SIZE = 128 << 10
"""A line with a block this large is not a fragment, as a few large blocks are likely to be a real warm-up."""
_LEAST_LOST = 2
"""The fewest rows of lost objects that are needed to move the blame to their line."""
_LEAST_SHARE = 0.005
"""The least share of a line's leak that a second holder needs, to be a finding of its own."""
_LEAST_BLOCKS_TO_SPLIT = 8
"""A holder gets a finding of its own once heap walks found this many of the line's blocks under it.
A stale pointer can claim a few."""
_FRAGMENT_ROWS = 16
"""A bounded line with fewer rows than this is a fragment. It has too few to show that it stopped growing, so it may
join its holder's leak."""


def known_holder(judge: Judge, case: Case) -> int:
    """The number of the case's holder, if that has a path and is not a weak container; or else NONE."""
    number = judge.holder_of(case)
    # The cases that joined it have other holders. Its finding will show the holder of its own line, so use that.
    if number == NONE and case.along:
        number = judge.holders.main_one(judge.leaked(case))
    held_by = judge.holders.held_by(number)
    return number if held_by.status == "held" and not held_by.is_weak else NONE


def may_have_one_cause(judge: Judge, one: Case, other: Case) -> bool:
    """Whether two cases may have one cause. They cannot if their holders differ, or if one is held and the other
    lost."""
    statuses = {judge.holders.held_by(judge.holder_of(case)).status for case in (one, other)}
    holders = {known_holder(judge, case) for case in (one, other)}
    return statuses != {"held", "lost"} and len(holders - {NONE}) < 2


def split(judge: Judge, line: Case) -> list[Case]:
    """Splits a leaking line into a case for each holder that it fills. The line stays whole unless at least one of
    those cases is a leak on its own."""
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
    # Rows with a minor holder are assigned to the large holder of similar rows. So are freed rows, as each part needs
    # them to find its lifetimes.
    of_row = holders.of_row[line.rows]
    is_other = ~np.isin(of_row, large) | ~judge.lifetimes.survives[line.rows]
    of_row[is_other] = holders.like(line.rows[is_other], walked[np.isin(holders.of_row[walked], large)])
    parts = [judge.assess(rows, EPOCHS - line.reading.young) for rows in groups(of_row, line.rows)]
    return parts if any(part.verdict == "leak" for part in parts) else [line]


def pool(judge: Judge, thin: list[Case]) -> list[Case]:
    """Judges together the thin cases that have the same holder. The combined case replaces them only if it is a
    leak."""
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
    """Whether the two are leaks on one line under different labels. Such leaks were split because their rates differ,
    and must not be joined again."""
    are_apart = bool(one.labels and other.labels) and not set(one.labels) & set(other.labels)
    if not are_apart or not one.verdict == other.verdict == "leak":
        return False
    sites = [set(distinct(judge.lifetimes.site[case.rows])) for case in (one, other)]
    return bool(sites[0] & sites[1])


def _together(judge: Judge, lead: Case, others: list[Case]) -> Case:
    """Joins `others` to the lead case. A finding's rate is per request of its lead's labels, so cases that add labels
    are first merged into the lead, and judged again with it."""
    adding = [case for case in others if lead.labels and not case.is_container and set(case.labels) - set(lead.labels)]
    adding = [case for case in adding if case.verdict == "leak" and not case.reading.growth]
    if adding:
        whole = judge.assess(joined([case.rows for case in (lead, *adding)]))
        if whole.verdict == "leak":
            lead = whole.joined_by(*(along for case in (lead, *adding) for along in case.along))
            others = [case for case in others if case not in adding]
    return lead.joined_by(*others)


def _precedence(judge: Judge, case: Case) -> tuple[int, bool, bool, float]:
    """A sort key that puts the best lead of a group first. The lead gives the finding its line and its requests, so
    containers and recycled objects, whose line or requests may be wrong, come later."""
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
    """Joins the leaks, undecided cases and bounded fragments that have one holder. The cases must be of one family."""
    growing = {known_holder(judge, case) for case in cases if case.verdict != "bounded"} - {NONE}
    causes: list[object] = []
    for case in cases:
        is_thin = len(case.rows) < _FRAGMENT_ROWS and judge.lifetimes.size[case.rows].max() < _FRAGMENT_BLOCK_SIZE
        is_a_fragment = case.reason in (Reason.WARM_UP, Reason.FILLED) and is_thin
        may_join = growing and (case.verdict != "bounded" or is_a_fragment)
        causes.append(known_holder(judge, case) if may_join and known_holder(judge, case) in growing else None)
    return join_groups(judge, cases, causes)


def settled_by_their_holder(judge: Judge, cases: list[Case]) -> list[Case]:
    """The cases of all families. One that is undecided is a leak if its holder is shown to leak another kind."""
    leaking = {known_holder(judge, case) for case in cases if case.verdict == "leak"} - {NONE}
    return [
        case.explained_as(Reason.STEADY)
        if case.reason in _STILL_GROWING and case.shares and known_holder(judge, case) in leaking
        else case
        for case in cases
    ]


def join_garbage(judge: Judge, cases: list[Case]) -> list[Case]:
    """Joins the cases whose blocks are kept by one kind of cycle."""

    def cycle(case: Case) -> object:
        is_garbage = case.verdict != "bounded" and judge.holders.held_by(judge.holder_of(case)).status == "garbage"
        return (judge.holders.of_finding(judge.left_by(case)).cycle or None) if is_garbage else None

    return join_groups(judge, cases, [cycle(case) for case in cases])


def _blamed_on_the_lost(judge: Judge, case: Case, everything: Array) -> Case:
    """If the case's blocks are only kept by lost objects, sets its `blamed_rows` to the rows of those objects."""
    held_by = judge.holders.held_by(judge.holder_of(case))
    if case.verdict != "leak" or not held_by.is_behind_lost:
        return case
    holders, lifetimes = judge.holders, judge.lifetimes
    every_holder = {number: holders.held_by(number) for number in np.unique(holders.of_row[everything]).tolist()}
    causes = [number for number, one in every_holder.items() if one.lost_type and not one.is_behind_lost]
    lost = everything[np.isin(holders.of_row[everything], causes)]
    own = lost[holders.of_row[lost] == holders.number_of(replace(held_by, is_behind_lost=False))]
    is_on_their_line = np.isin(lifetimes.site[lost], lifetimes.site[own])
    # A recycled tuple or list has the stack of its first user. Prefer the line's other lost rows, such as its table.
    sure = lost[is_on_their_line & (lifetimes.flags[lost] & Flag.RECYCLABLE == 0)]
    rows = sure if len(sure) >= _LEAST_LOST else own
    return replace(case, blamed_rows=rows) if len(rows) >= _LEAST_LOST else case


def join_to_lost_objects(judge: Judge, cases: list[Case]) -> list[Case]:
    """Joins the cases that one type of lost object keeps, and blames the line that made that object. The cause is the
    object whose reference count is too high, and not the lines that made what it refers to."""
    held_by = {case: judge.holders.held_by(judge.holder_of(case)) for case in cases if case.verdict != "bounded"}
    keeping = {one.lost_type for one in held_by.values() if one.lost_type and one.is_behind_lost}
    if not keeping:
        return cases
    everything = judge.survivors(joined([one.rows for case in cases for one in case.with_others()]))

    def cause(case: Case) -> str | None:
        """The type of lost object that the case is joined under, or None.

        Code that leaks one reference often leaks another. So an undecided or recycled case of some other lost type is
        joined too, as it has too little evidence to show a cause of its own.
        """
        own = held_by[case].lost_type if case in held_by else None
        is_weak_evidence = case.verdict == "undecided" or judge.is_recycled(case)
        return own if own in keeping else min(keeping) if own and is_weak_evidence else None

    whole = join_groups(judge, cases, [cause(case) for case in cases])
    return [_blamed_on_the_lost(judge, case, everything) for case in whole]
