"""Joins cases so that one cause is one finding. The lead of a group gives the finding its verdict and its line.

Cases are taken best lead first. Each joins the lead that the first rule in RULES picks, or else becomes a lead. Beyond
the first, the rules are guesses for where no heap walk has shown the cause.
"""

import functools
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace

from ..holders.matching import NONE
from ..stats.grouping import distinct
from ..stats.model import Reason
from ..tables import blame
from . import causes
from .case import Case
from .group import DEEPEST_CALLER, ROWS_TO_JUDGE, TURNS_OVER
from .judge import Judge

_VERDICTS = ("leak", "undecided", "bounded")
_SITES_THAT_MAKE_A_CALLER = 4
"""If this many leaking sites share a caller, they are taken to be parts of one structure that is being kept."""
_RECYCLED_FOR_EACH_BLOCK = 8
"""A leak's own blocks come with at most about this many dicts, lists, tuples and floats each."""
_LEAST_PART = 0.25
"""A holder with less of a leak's bytes may have them by stale pointers."""
_A_TABLES_SHARE = 0.01
"""A table that grows by under this share of a leak may be that of its items, whoever resized it."""
_LEAST_ITEM_ROWS = 8
"""With this many sampled items, their verdict is better evidence than the resizes of their container."""
_FRAGMENT_BLOCK_SIZE = 128 << 10
"""A line with a block this large is not a fragment, as a few large blocks are likely to be a real warm-up."""


class _Member:
    """A case, with what the rules ask about it."""

    def __init__(self, judge: Judge, case: Case) -> None:
        self._judge, self.case, lifetimes = judge, case, judge.lifetimes
        self.is_leak, self.labels, self.growth = case.verdict == "leak", set(case.labels), case.growth.value
        self.cause, self.holder, self.held_by = (
            causes.cause(judge, case),
            causes.holder(judge, case),
            judge.held_by(case),
        )
        self.sites, self.is_recycled = set(distinct(lifetimes.site[case.rows])), judge.is_recycled(case)
        self.programs = {lifetimes.capture.processes[at].job for at in distinct(lifetimes.process[case.rows])}
        self.frames = [lifetimes.blame.chains.frames[link] for link in judge.callers(case)]
        self.owner = blame.owner(self.frames[-1]) if self.frames else None
        self.followers: list[Case] = []

    @property
    def is_a_fragment(self) -> bool:
        """Whether it is bounded on too few rows to show that it stopped growing."""
        is_small = self._judge.lifetimes.size[self.case.rows].max() < _FRAGMENT_BLOCK_SIZE
        return self.case.reason in (Reason.WARM_UP, Reason.FILLED) and len(self.case.rows) < ROWS_TO_JUDGE and is_small

    @property
    def is_a_side_effect(self) -> bool:
        """Whether it was pooled from scattered sites, or is in the server framework's code, whose objects leak when the
        user's code keeps a request."""
        is_plumbing = not self.frames or blame.is_plumbing(self.frames[-1])
        return is_plumbing or (
            self.case.stack_ends_at is not None and (self.owner != blame.Owner.USER or self.holder == NONE)
        )

    @functools.cached_property
    def blocks(self) -> float:
        return float(self._judge.lifetimes.scale[self._judge.leaked(self.case)].sum())

    @functools.cached_property
    def some_holders(self) -> set[int]:
        shares = self._judge.holders.shares(self._judge.leaked(self.case))
        return {number for number, share in shares.items() if share >= _LEAST_PART}

    def precedence(self) -> tuple[object, ...]:
        """Sorts the best lead first. The line or requests of tables and recycled objects may be wrong."""
        case = self.case
        weaker = self.is_recycled, self.is_leak and self.is_a_side_effect
        size = self.growth if self.is_leak else max(self._judge.level(case.rows), case.reading.height)
        return _VERDICTS.index(case.verdict), case.is_container, *weaker, -size


def _may_be_one_leak(one: _Member, lead: _Member) -> bool:
    """They cannot if their holders differ, or if one is held and the other lost."""
    are_apart = {one.held_by.status, lead.held_by.status} == {"held", "lost"} or len(
        {one.holder, lead.holder} - {NONE}
    ) > 1
    return one.is_leak and lead.is_leak and bool(one.programs & lead.programs) and not are_apart


def _have_other_labels(one: _Member, lead: _Member) -> bool:
    return bool(one.labels and lead.labels and not one.labels & lead.labels)


def same_cause(one: _Member, lead: _Member) -> bool:
    """Leaks on one line were split by label because their rates differ, and stay apart. What is bounded stays apart
    from what grows."""
    were_split = one.is_leak and lead.is_leak and _have_other_labels(one, lead) and bool(one.sites & lead.sites)
    are_alike = one.case.reason == lead.case.reason or one.case.verdict != "bounded" or one.is_a_fragment
    return (
        one.cause is not None
        and one.cause == lead.cause
        and not were_split
        and (are_alike or one.cause == "connections")
    )


def partly_its_holder(one: _Member, lead: _Member) -> bool:
    """A leak with no main holder belongs to a holder that has part of it, as walks cannot name every block's path."""
    return _may_be_one_leak(one, lead) and one.holder == NONE and lead.holder in one.some_holders


def lost_together(one: _Member, lead: _Member) -> bool:
    """A line that loses a block also loses those that its constructor made. And code that leaks one reference often
    leaks another, so lost objects with too little evidence of their own join those that keep more."""
    if lead.held_by.is_behind_lost and one.held_by.lost_type and one.case.verdict != "bounded":
        return one.case.verdict == "undecided" or one.is_recycled
    shorter, longer = sorted((one.frames, lead.frames), key=len)
    are_lost = one.held_by.status == lead.held_by.status == "lost" and _may_be_one_leak(one, lead)
    return are_lost and one.labels == lead.labels and bool(shorter) and shorter[-1] in longer


def same_requests(one: _Member, lead: _Member) -> bool:
    """A table, recycled objects and the server's own objects belong to a leak of the same requests. The table of a
    container is smaller than its items."""
    if not _may_be_one_leak(one, lead):
        return False
    if one.case.is_container:
        growth = lead.growth + sum(case.growth.value for case in lead.followers)
        if not one.labels and one.holder == NONE and one.growth < _A_TABLES_SHARE * growth:
            return True  # code outside the requests may be what resizes it, and after the last heap walk
        return one.labels >= lead.labels and bool(one.labels) == bool(lead.labels) and growth > one.growth
    if one.is_recycled:
        return bool(one.labels & lead.labels)
    is_unmarked = not one.labels and one.owner != blame.Owner.STANDARD
    return one.is_a_side_effect and bool(lead.labels) and (is_unmarked or one.labels == lead.labels)


def recycled_elsewhere(one: _Member, lead: _Member) -> bool:
    """CPython's free lists hand a dead dict, list, tuple or float to the leaking request, and whichever request next
    finds the list empty does the allocation. So these rows show how much leaks, but not where."""
    if not one.is_recycled or not _may_be_one_leak(one, lead):
        return False
    return len(one.labels) > 1 or one.blocks <= _RECYCLED_FOR_EACH_BLOCK * lead.blocks


RULES: tuple[Callable[[_Member, _Member], bool], ...] = (
    same_cause,
    partly_its_holder,
    lost_together,
    same_requests,
    recycled_elsewhere,
)


def joined_by_rules(judge: Judge, cases: list[Case]) -> list[Case]:
    """The cases must be of one family."""
    leads: list[_Member] = []
    growing: list[_Member] = []
    by_cause: dict[object, list[_Member]] = defaultdict(list)
    for one in sorted((_Member(judge, case) for case in cases), key=_Member.precedence):
        near = by_cause[one.cause] if one.case.verdict == "bounded" else growing
        near = sorted(near, key=lambda lead: not one.labels & lead.labels)
        if lead := next((lead for rule in RULES for lead in near if rule(one, lead)), None):
            lead.followers.append(one.case)
            continue
        leads.append(one)
        by_cause[one.cause] += [one] * (one.cause is not None)
        growing += [one] * (one.is_leak or (one.cause is not None and one.case.verdict != "bounded"))
    return [lead.case.joined_by(*lead.followers) if lead.followers else lead.case for lead in leads]


def with_their_tables(judge: Judge, cases: list[Case], tables: list[Case]) -> list[Case]:
    """Joins a container's table to the items from its line, if those show no leak. A table is resized so seldom that
    its items are the better evidence."""
    cases, site = list(cases), judge.lifetimes.site
    telling = {*TURNS_OVER, Reason.PAUSED, Reason.IDLE, Reason.CONCAVE}
    for table in tables:
        items = [
            at
            for at, case in enumerate(cases)
            if not case.is_container and len(case.rows) >= _LEAST_ITEM_ROWS and site[table.rows[0]] in site[case.rows]
        ]
        items = [at for at in items if len({causes.holder(judge, one) for one in (cases[at], table)} - {NONE}) < 2]
        if items and all(cases[at].verdict != "leak" for at in items) and cases[items[0]].reason in telling:
            cases[items[0]] = cases[items[0]].joined_by(table)
        else:
            cases.append(table)
    return cases


def siblings(judge: Judge, cases: list[Case]) -> list[Case]:
    """Joins leaks where many sites lie under one caller, as those are one structure being kept."""
    leaks = sorted((case for case in cases if case.verdict == "leak"), key=lambda case: -case.growth.value)
    chains, tree, leads = [*map(judge.callers, leaks)], judge.lifetimes.blame.chains, dict(enumerate(leaks))
    for depth in range(min(max(map(len, chains), default=0), DEEPEST_CALLER), 0, -1):
        under = defaultdict(list)
        for at, case in leads.items():
            if len(chains[at]) >= depth:
                link = chains[at][depth - 1]
                caller = tree.parents[link], tree.frames[link].function, tree.frames[link].file
                under[caller, case.labels, causes.holder(judge, case)].append(at)
        for first, *others in under.values():
            if len(others) + 1 >= _SITES_THAT_MAKE_A_CALLER:
                lead = leads[first].joined_by(*(leads.pop(at) for at in others))
                links = {chains[at][depth - 1] for at in (first, *others)}
                leads[first] = replace(lead, stack_ends_at=links.pop()) if len(links) == 1 else lead
    return [*leads.values(), *(case for case in cases if case.verdict != "leak")]
