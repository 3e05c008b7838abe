"""Finds the cases in a set of rows, and joins leaks that have one cause so that they are one finding.

In each joined group, the lead is the case that gives the finding its line, and the others are its followers.
"""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from ...capture.format.image import Array
from ...capture.format.layout import Flag, Kind, Outcome
from ..holders.matching import NONE
from ..stats.grouping import distinct, groups, joined
from ..stats.model import Reason
from ..tables import blame
from ..tables.lifetimes import FAMILIES, Lifetimes
from . import by_holder, limits, recognising
from .case import Case
from .containers import assess_container, find_containers
from .doubts import attribute_cache, with_doubts
from .judge import Judge
from .lines import DEEPEST_CALLER, by_caller, by_line, callers_of

_SITES_THAT_MAKE_A_CALLER = 4
"""If this many leaking sites share a caller, they are taken to be parts of one structure that is being kept."""
_RECYCLED_FOR_EACH_BLOCK = 8
"""A leak's own blocks come with at most about this many dicts, lists, tuples and floats each."""
_BESIDE_A_HUNG_REQUEST = 0.25
"""Growth outside requests is put down to hung requests only while it is under this share of their own growth."""
_TURNS_OVER = {Reason.FILLED, Reason.EVICTS, Reason.SAWTOOTH, Reason.GARBAGE}

LeadOf = Callable[[Judge, Case, list[Case]], int | None]
_LEAST_ITEM_ROWS = 8
"""With this many sampled items, their verdict is better evidence than the resizes of their container."""


def _sites(judge: Judge, case: Case) -> set[int]:
    return set(distinct(judge.lifetimes.site[case.rows]))


def _programs(judge: Judge, case: Case) -> set[tuple[str, bool]]:
    return {judge.lifetimes.capture.processes[at].job for at in distinct(judge.lifetimes.process[case.rows])}


def _blocks(judge: Judge, case: Case) -> float:
    return float(judge.lifetimes.scale[judge.leaked(case)].sum())


def _leaks_among(cases: list[Case]) -> list[Case]:
    """The cases that are leaks, largest growth first."""
    return sorted((case for case in cases if case.verdict == "leak"), key=lambda case: -case.growth.value)


def _join_siblings(judge: Judge, leaks: list[Case]) -> list[Case]:
    """Joins leaks where many sites lie under one caller, as those are one structure being kept."""
    chains = [callers_of(judge, case) for case in leaks]
    tree, leads = judge.lifetimes.blame.chains, dict(enumerate(leaks))
    for depth in range(min(max(map(len, chains), default=0), DEEPEST_CALLER), 0, -1):
        under = defaultdict(list)
        for at, case in leads.items():
            if len(chains[at]) >= depth:
                link = chains[at][depth - 1]
                caller = tree.parents[link], tree.frames[link].function, tree.frames[link].file
                under[caller, case.labels, by_holder.known_holder(judge, case)].append(at)
        for first, *others in under.values():
            if len(others) + 1 >= _SITES_THAT_MAKE_A_CALLER:
                lead = leads[first].joined_by(*(leads.pop(at) for at in others))
                links = {chains[at][depth - 1] for at in (first, *others)}
                leads[first] = replace(lead, stack_ends_at=links.pop()) if len(links) == 1 else lead
    return list(leads.values())


def _is_follower(judge: Judge, case: Case) -> bool:
    """Whether the case is likely a side effect of another leak. That is so if it was pooled from scattered sites, or is
    in the server framework's code, whose objects leak when the user's code keeps a request. A structure of the user's
    with a known holder is none: it will be joined by that holder, and may be the larger part."""
    chain = callers_of(judge, case)
    if not chain or blame.is_plumbing(site := judge.lifetimes.blame.chains.frames[chain[-1]]):
        return True
    is_a_structure = blame.owner(site) == blame.Owner.USER and by_holder.known_holder(judge, case) != NONE
    return case.stack_ends_at is not None and not is_a_structure


def _is_of_hung_requests(case: Case) -> bool:
    return bool(case.shares) and case.shares[0].only == Outcome.IN_FLIGHT


def _is_server_code(judge: Judge, case: Case) -> bool:
    chain = callers_of(judge, case)
    return not chain or blame.owner(judge.lifetimes.blame.chains.frames[chain[-1]]) != blame.Owner.STANDARD


def _lead_of(judge: Judge, case: Case, leads: list[Case]) -> int | None:
    """The index of the lead that the case belongs to, or None.
    A container's table, and a kept request's objects, belong to the leak that fills or keeps them."""
    near = [at for at, lead in enumerate(leads) if _programs(judge, case) & _programs(judge, lead)]
    for at in near:
        is_other_label = case.labels and leads[at].labels and not set(case.labels) & set(leads[at].labels)
        if _sites(judge, case) & _sites(judge, leads[at]) and not is_other_label:
            return at
    is_unmarked = not case.labels and not case.is_container and _is_server_code(judge, case)
    for at in near:
        lead = leads[at]
        if case.is_container:
            # The table of a container is smaller than its items.
            is_its_table = set(case.labels) >= set(lead.labels) and bool(case.labels) == bool(lead.labels)
            if is_its_table and sum(one.growth.value for one in lead.with_others()) > case.growth.value:
                return at
        elif lead.labels and (is_unmarked or lead.labels == case.labels):
            return at
    return None


def _hung_lead_of(judge: Judge, case: Case, leads: list[Case]) -> int | None:
    """The index of the lead whose hung requests explain the case, or None.
    A request that hangs keeps all that it has made, and the task and connection that were made for it."""
    for at, lead in enumerate(leads):
        if _is_of_hung_requests(lead) and _programs(judge, case) & _programs(judge, lead):
            is_its_own = _is_of_hung_requests(case) and case.labels == lead.labels
            if is_its_own or (not case.labels and case.growth.value < _BESIDE_A_HUNG_REQUEST * lead.growth.value):
                return at
    return None


def _lost_lead_of(judge: Judge, case: Case, leads: list[Case]) -> int | None:
    """The index of a lead that is lost along with the case, or None. A line that loses a block also loses the blocks
    that its constructor made, as only the lost block points to those."""
    for at, lead in enumerate(leads):
        statuses = {judge.holders.held_by(judge.holder_of(one)).status for one in (case, lead)}
        if statuses == {"lost"} and case.labels == lead.labels:
            frames = judge.lifetimes.blame.chains.frames
            shorter, longer = sorted(
                ([frames[link] for link in callers_of(judge, one)] for one in (case, lead)), key=len
            )
            if shorter and shorter[-1] in longer:
                return at
    return None


def _is_in_a_weak_container(judge: Judge, case: Case) -> bool:
    return judge.holders.held_by(judge.holder_of(case)).is_weak


def _keeper_of_its_keys(judge: Judge, case: Case, leads: list[Case]) -> int | None:
    """The index of the largest lead in the case's program. A weak container grows only while its keys are kept."""
    return next((at for at, lead in enumerate(leads) if _programs(judge, case) & _programs(judge, lead)), None)


def _join(
    judge: Judge, leads: list[Case], followers: list[Case], lead_of: LeadOf, across_holders: bool = False
) -> list[Case]:
    """The leads, after each follower has joined the one that `lead_of` picks, or else become a lead itself."""
    leads = list(leads)
    for case in followers:
        near = [
            at for at, lead in enumerate(leads) if across_holders or by_holder.may_have_one_cause(judge, case, lead)
        ]
        chosen = lead_of(judge, case, [leads[at] for at in near])
        if chosen is None:
            leads.append(case)
        else:
            leads[near[chosen]] = leads[near[chosen]].joined_by(case)
    return leads


def _owner_of_recycled(judge: Judge, case: Case, leads: list[Case]) -> int | None:
    """The index of the lead that a case of recycled objects belongs to, or None.

    CPython's free lists hand a dead dict, list, tuple or float to the leaking request, and whichever request next finds
    the list empty does the allocation. So these rows show how much leaks, but not where.
    """
    processes = judge.lifetimes.capture.processes
    python = [at for at, lead in enumerate(leads) if processes[judge.lifetimes.process[lead.rows[0]]].python]
    same_line = [at for at in python if _sites(judge, case) <= _sites(judge, leads[at])]
    same_label = [at for at in python if set(leads[at].labels) & set(case.labels)]
    plausible = [at for at in python if _blocks(judge, case) <= _RECYCLED_FOR_EACH_BLOCK * _blocks(judge, leads[at])]
    spread = python if len(case.labels) > 1 else []
    return next(iter([at for at in same_line if at in same_label] + same_line + same_label + plausible + spread), None)


def _of_recycled(judge: Judge, rows: Array) -> list[Case]:
    """Judges the rows of recycled objects by line. Their stacks may be those of unrelated code, so the thin lines are
    all pooled together, whatever their callers."""
    cases = by_line(judge, rows)
    thin = [case for case in cases if case.verdict != "leak" and case.reason not in _TURNS_OVER]
    pooled = with_doubts(judge, judge.assess(joined([case.rows for case in thin]))) if len(thin) > 1 else None
    return [pooled, *(case for case in cases if case not in thin)] if pooled and pooled.verdict == "leak" else cases


def _as_its_items(judge: Judge, container: Case, lines: list[Case]) -> Case:
    """The container's case, with its reason taken from its items if they were made on the same line. A table is resized
    so seldom that its items are the better evidence."""
    site = judge.lifetimes.site[container.rows[0]]
    items = [
        case for case in lines if len(case.rows) >= _LEAST_ITEM_ROWS and (judge.lifetimes.site[case.rows] == site).any()
    ]
    if any(case.verdict == "leak" for case in items):
        return container.explained_as(Reason.AMORTIZED) if container.verdict == "undecided" else container
    if items and items[0].reason in {*_TURNS_OVER, Reason.PAUSED, Reason.IDLE, Reason.CONCAVE}:
        return replace(container, reading=replace(container.reading, reason=items[0].reason))
    return container


def _of_family(judge: Judge, rows: Array) -> list[Case]:
    tables = list(find_containers(judge.lifetimes, rows))
    rows = np.setdiff1d(rows, joined(tables), assume_unique=True)
    is_recyclable = judge.lifetimes.flags[rows] & Flag.RECYCLABLE != 0
    lines = by_caller(judge, by_line(judge, rows[~is_recyclable]))
    recycled = _of_recycled(judge, rows[is_recyclable])
    containers = [_as_its_items(judge, assess_container(judge, table), lines) for table in tables]
    leaks = _join_siblings(judge, _leaks_among(lines))
    followers = [case for case in leaks if _is_follower(judge, case)]
    leads = _join(judge, [case for case in leaks if case not in followers], followers, _lead_of)
    leads = _join(judge, leads, _leaks_among(recycled), _owner_of_recycled)
    leads = _join(judge, leads, _leaks_among(containers), _lead_of)
    leads = _join(judge, [], _leaks_among(leads), _hung_lead_of, across_holders=True)
    leads = _join(judge, [], _leaks_among(leads), _lost_lead_of)
    others = [case for case in lines + recycled + containers if case.verdict != "leak"]
    weak = [case for case in leads + others if case.verdict != "bounded" and _is_in_a_weak_container(judge, case)]
    if strong := _leaks_among([case for case in leads if case not in weak]):
        leads, others = _join(judge, strong, weak, _keeper_of_its_keys), [one for one in others if one not in weak]
    cases = leads + others
    cases = by_holder.join_to_lost_objects(judge, by_holder.join(judge, cases))
    return recognising.join(judge, by_holder.join_garbage(judge, cases))


def _unless_names(judge: Judge, case: Case) -> Case:
    """The case, made undecided if it is a leak that CPython's attribute cache could hold. Call this after joining, as a
    growing table or larger blocks among the joined cases rule that cache out."""
    held_by = judge.holders.held_by(judge.holder_of(case))
    if case.verdict != "leak" or held_by.status != "unknown":
        return case
    whole = judge.survivors(joined([one.rows for one in case.with_others()]))
    return case.explained_as(Reason.MAYBE_NAMES) if attribute_cache.could_hold(judge.lifetimes, whole) else case


def rows_to_judge(lifetimes: Lifetimes) -> Array:
    outlasts_its_process = lifetimes.family == FAMILIES[Kind.SHM]
    return np.flatnonzero(~lifetimes.start_up & (lifetimes.serving.lasting[lifetimes.process] | outlasts_its_process))


def find_cases(judge: Judge, rows: Array) -> list[Case]:
    lifetimes = judge.lifetimes
    cases = [case for family in groups(lifetimes.family[rows], rows) for case in _of_family(judge, family)]
    cases = [_unless_names(judge, case) for case in cases]
    cases = [recognising.if_limited(judge, limits.if_limited(judge, case)) for case in cases]
    return by_holder.settled_by_their_holder(judge, cases)
