"""Groups rows into the cases that are measured: by their holder, or else by their line, or else by their callers."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ...capture.format.image import Array
from ...capture.format.layout import Flag
from ..holders.matching import NONE
from ..stats.grouping import groups, joined
from ..stats.model import Reason
from . import causes
from .case import Case
from .inspectors import inspected
from .judge import Judge
from .labels import by_label
from .measure.along import like
from .measure.axes import measure

DEEPEST_CALLER = 40
"""Lines are pooled or joined under at most this many outermost callers, which bounds the work on deep stacks."""
ROWS_TO_JUDGE = 16
"""With fewer sampled rows, a leak often shows no trend. Such lines are pooled until they have this many."""
TURNS_OVER = {Reason.FILLED, Reason.EVICTS, Reason.SAWTOOTH, Reason.GARBAGE}
_LEAST_CHURN = 1 << 20
"""A line that has freed everything is of interest only if it once held much."""
_GAINED_LATELY = 0.25
"""A bounded line is pooled if over this share of its bytes came late. Its growth is negligible alone, but has not
stopped."""
_LEAST_SHARE = 0.005
"""The least share of a line's live bytes that a second holder needs, to be measured apart."""
_LEAST_BLOCKS_TO_SPLIT = 8
"""Heap walks must also have found this many of the line's blocks under it. A stale pointer can claim a few."""


def _judged(judge: Judge, rows: Array) -> Case:
    return inspected(judge, measure(judge, rows))


def _lines(judge: Judge, rows: Array) -> Iterator[Array]:
    sites, weight = judge.lifetimes.site[rows], judge.lifetimes.weight[rows]
    is_wanted = np.bincount(sites, weight * judge.lifetimes.survives[rows]) > 0
    is_wanted |= np.bincount(sites, weight) >= _LEAST_CHURN
    return iter(groups(sites[is_wanted[sites]], rows[is_wanted[sites]]))


def _apart_from_garbage(judge: Judge, line: Array) -> list[Array]:
    """The line, or its kept blocks and its garbage if those that are kept leak on their own. Garbage would otherwise
    explain the leak away, or add to its rate."""
    lifetimes, holders, alive = judge.lifetimes, judge.holders, judge.survivors(line)
    walked = alive[holders.was_searched[alive]]
    garbage, kept = (
        lifetimes.born[walked[holders.have_status(walked, *one)]] for one in (["garbage"], ["held", "lost"])
    )
    # What is kept must have outlasted garbage. A queue of the latest blocks has only young ones, and is no leak.
    if len(garbage) < _LEAST_BLOCKS_TO_SPLIT or (kept < np.median(garbage)).sum() < _LEAST_BLOCKS_TO_SPLIT:
        return [line]
    was_freed = lifetimes.flags[line] & Flag.COLLECTED == 0
    is_kept = np.where(lifetimes.survives[line], holders.have_status(line, "held", "lost"), was_freed)
    # The holders of rows that came after the last heap walk are only drawn from earlier ones.
    until = min(float(lifetimes.born[walked].max()), judge.axes.until)
    seen = measure(judge.within(judge.axes.since, until), line[is_kept & (lifetimes.born[line] <= until)])
    return [line[is_kept], line[~is_kept]] if seen.verdict == "leak" else [line]


def _by_holder(judge: Judge, line: Array) -> Iterator[tuple[int, Array]]:
    """Yields the line's holder, or NONE, with its rows. A leaking line that fills several is split among them."""
    holders, alive = judge.holders, judge.survivors(line)
    walked = alive[holders.was_searched[alive]]
    large = [
        number
        for number, share in holders.shares(alive).items()
        if share >= _LEAST_SHARE
        and holders.held_by(number).status in ("held", "lost")
        and (holders.of_row[walked] == number).sum() >= _LEAST_BLOCKS_TO_SPLIT
    ]
    if len(large) < 2 or measure(judge, line).verdict != "leak":
        yield holders.main_one(alive), line
        return
    # Rows with a minor holder go to the large holder of similar rows. So do freed rows, as each part needs them to find
    # its lifetimes.
    of_row, donors = holders.of_row[line], walked[np.isin(holders.of_row[walked], large)]
    is_other = ~np.isin(of_row, large) | ~judge.lifetimes.survives[line]
    of_row[is_other] = holders.like(line[is_other], donors)
    of_row[of_row == NONE] = large[0]
    yield from ((int(number), line[of_row == number]) for number in np.unique(of_row))


def by_holder_or_line(judge: Judge, rows: Array) -> list[Case]:
    """A case for each holder that leaks, and for each line elsewhere. A holder's lines are also measured one by one if
    it shows no leak as a whole, as one that turns over could hide another."""
    under = defaultdict(list)
    for line in (part for whole in _lines(judge, rows) for part in _apart_from_garbage(judge, whole)):
        for number, part in _by_holder(judge, line):
            under[number if causes.is_a_holder(judge, number) else NONE].append(part)
    cases = []
    for number, lines in under.items():
        whole = _judged(judge, joined(lines)) if number != NONE and len(lines) > 1 else None
        cases += [whole] if whole and whole.verdict == "leak" else [_judged(judge, line) for line in lines]
    return [part if part is case else inspected(judge, part) for case in cases for part in by_label(judge, case)]


def _is_thin(judge: Judge, case: Case) -> bool:
    """Whether the case is not a leak alone, but may be part of one when pooled with others.

    A line with few samples is pooled even if they all came early. Pooling only the lines whose samples happened to come
    late would make chance look like growth.
    """
    has_few = len(case.rows) < ROWS_TO_JUDGE and bool(judge.lifetimes.variance[case.rows].any())
    is_small = case.reading.lately > _GAINED_LATELY * judge.level(case.rows)
    return case.verdict != "leak" and (case.reason == Reason.THIN or has_few or is_small)


def by_caller(judge: Judge, cases: list[Case]) -> list[Case]:
    """Pools thin cases under ever shorter chains of callers, and at last under their label."""
    loose = {case: judge.callers(case) for case in cases if _is_thin(judge, case)}
    pooled, taken, tried = [], set(), set()
    for depth in range(min(max(map(len, loose.values()), default=0), DEEPEST_CALLER), -1, -1):
        under = defaultdict(list)
        for case, chain in loose.items():
            if len(chain) >= depth and case not in taken:
                under[chain[depth - 1] if depth else 0, case.axis.labels].append(case)
        for (caller, _), members in under.items():
            rows = joined([case.rows for case in members])
            if len(members) > 1 and len(rows) >= ROWS_TO_JUDGE and tuple(members) not in tried:
                tried.add(tuple(members))
                if (case := _judged(judge, rows)).verdict == "leak":
                    pooled.append(replace(case, stack_ends_at=caller))
                    taken.update(members)
    return pooled + [case for case in cases if case not in taken]


def all_together(judge: Judge, cases: list[Case]) -> list[Case]:
    """Pools the thin cases of recycled objects whatever their callers, as their stacks may be of unrelated code."""
    thin = [case for case in cases if case.verdict != "leak" and case.reason not in TURNS_OVER]
    pooled = _judged(judge, joined([case.rows for case in thin])) if len(thin) > 1 else None
    return [pooled, *(case for case in cases if case not in thin)] if pooled and pooled.verdict == "leak" else cases


def thin_by_holder(judge: Judge, cases: list[Case]) -> list[Case]:
    """Pools the thin cases of a holder that shows no leak otherwise, whether or not their objects were recycled."""
    leaking, under = {causes.holder(judge, case) for case in cases if case.verdict == "leak"}, defaultdict(list)
    for case in cases:
        if (
            _is_thin(judge, case)
            and not case.is_container
            and (number := causes.holder(judge, case)) not in {NONE, *leaking}
        ):
            under[number].append(case)
    for members in (members for members in under.values() if len(members) > 1):
        if (whole := _judged(judge, joined([case.all_rows for case in members]))).verdict == "leak":
            cases = [whole, *(case for case in cases if case not in members)]
    return cases


def with_stray_rows(judge: Judge, cases: list[Case]) -> list[Case]:
    """Gives each leak the rows of its holder that lie on thin lines, and that nothing has measured as part of a leak.
    Counting only the lines that had enough samples by chance would make a small leak's rate too low."""
    leads = {
        causes.holder(judge, case): case
        for case in sorted(cases, key=lambda case: case.growth.value)
        if case.verdict == "leak" and not case.reading.growth
    }
    thin = [
        case for case in cases if len(case.rows) < ROWS_TO_JUDGE and case.verdict != "leak" and not case.is_container
    ]
    rows, grown = judge.survivors(joined([case.rows for case in thin])), {}
    is_taken = np.zeros(len(judge.lifetimes.index), bool)
    for number, lead in leads.items():
        stray = rows[(judge.holders.of_row[rows] == number) & ~judge.holders.is_table[rows]]
        if number != NONE and len(stray := stray[np.isfinite(judge.births(stray, lead.axis))]):
            grown[lead], is_taken[stray] = lead.joined_by(like(judge, stray, lead)), True
    emptied = {case for case in thin if len(alive := judge.survivors(case.rows)) and is_taken[alive].all()}
    return [grown.get(case, case) for case in cases if case not in emptied]
