"""Finds the conditions on a log's fields that mark out the guilty requests from the others.

Only some guilty requests are sampled, so the others are not known to be innocent. A condition is therefore one that the
guilty all meet, and that so few others meet that chance is ruled out: Fisher's exact test, with Bonferroni's allowance
for every condition that could have been tried. docs/methods/conditions.md has the reasons.
"""

from collections.abc import Iterator, Sequence
from math import ceil, floor, inf, lgamma, log, log10
from typing import Literal, NamedTuple

import numpy as np

from ...capture.format.image import Array
from ...capture.logged_fields import LoggedField, Value

Test = Literal["is", "present", "above", "below", "one_of"]

_FALSE_ALARMS = 0.005
"""The most that unrelated fields can have of a chance to give a condition, in each of the two searches."""
_TESTS = 5
_MOST_CONDITIONS, _MOST_VALUES = 3, 3
_STRAYS = 0.05
"""This share of the guilty may fail a condition, if that makes it far more telling. A block can be charged to a
neighbour."""
_AT_THE_EDGE = 16
"""A threshold is judged by this many of the guilty that are nearest to it."""
_SHARP_EDGE = 1e-6
_BEYOND_THE_EDGE = 3
"""The true threshold lies within this many times the gap between two guilty requests, 19 times in 20."""
_FOLLOWS_THE_CLOCK = 0.95
_ALIKE = 1e-6


class Condition(NamedTuple):
    field: str
    test: Test
    value: Value | tuple[Value, ...] | None
    """`is` None for requests that lack the field."""


class Comparison(NamedTuple):
    """Of `guilty` and `others`, how many meet all the `conditions`. If none was found, that is all of them."""

    conditions: tuple[Condition, ...]
    guilty: int
    guilty_matching: int
    others: int
    others_matching: int
    fields: int


class _Candidate(NamedTuple):
    condition: Condition
    matches: Array
    tries: float
    """The logarithm of how many such conditions its field offers."""
    judged_among: Array | None = None
    """For a threshold, the requests from its edge outwards."""


def _log_ways(count: int, chosen: int) -> float:
    return lgamma(count + 1) - lgamma(chosen + 1) - lgamma(count - chosen + 1)


def _log_chance(matches: Array, is_guilty: Array, among: Array) -> float:
    """The logarithm of the chance that so many of the guilty, or more, would match if they were drawn by lot."""
    count, matching = int(among.sum()), int((matches & among).sum())
    guilty, both = int((is_guilty & among).sum()), int((matches & is_guilty & among).sum())
    ways = [
        _log_ways(matching, some) + _log_ways(count - matching, guilty - some)
        for some in range(both, min(guilty, matching) + 1)
    ]
    return float(np.logaddexp.reduce(ways)) - _log_ways(count, guilty)


def _roundest(low: float, high: float) -> int | float:
    """The number with the fewest digits from `low` up to, but not including, `high`; the highest such."""
    for power in range(ceil(log10(max(abs(low), abs(high)))), -16, -1):
        for unit in (10.0**power, 10.0**power / 2):
            if low <= (found := round((ceil(high / unit - _ALIKE) - 1) * unit, 1 - power)) < high:
                return int(found) if found.is_integer() else found
    return low


def _by_value(field: LoggedField, is_guilty: Array, among: Array, strays: int) -> Iterator[_Candidate]:
    codes, counts = np.unique(field.codes[is_guilty & among], return_counts=True)
    order = np.argsort(-counts, kind="stable")
    chosen = codes[order[: np.searchsorted(np.cumsum(counts[order]), counts.sum() - strays) + 1]].tolist()
    kinds = len(np.unique(field.codes[among]))
    if len(chosen) == 1:
        value = field.values[chosen[0]] if chosen[0] >= 0 else None
        yield _Candidate(Condition(field.name, "is", value), field.codes == chosen[0], log(kinds))
    elif len(chosen) <= _MOST_VALUES and min(chosen) >= 0:
        condition = Condition(field.name, "one_of", tuple(sorted((field.values[at] for at in chosen), key=str)))
        yield _Candidate(condition, np.isin(field.codes, chosen), _log_ways(kinds, len(chosen)) + log(_MOST_VALUES))
    if counts[codes < 0].sum() <= strays:
        yield _Candidate(Condition(field.name, "present", True), field.codes >= 0, 0)


def _by_threshold(field: LoggedField, is_guilty: Array, among: Array, strays: int) -> Iterator[_Candidate]:
    """Larger blocks are likelier to be sampled. So where every request leaks in proportion to a field, the guilty seem
    to have high values. But they then thin out gradually, and at a real threshold they stop at once."""
    if field.numbers is None:
        return
    tests: dict[Test, int] = {"above": 1, "below": -1}
    for test, sign in tests.items():
        figures = sign * field.numbers
        guilty = np.sort(figures[is_guilty & among])
        spare = strays - int(np.isnan(guilty).sum())
        guilty, everyone = guilty[~np.isnan(guilty)], np.sort(figures[among & ~np.isnan(figures)])
        if spare < 0 or not len(guilty):
            continue
        # The strays are those whose leaving out sheds the most others, beyond the usual gap between the guilty.
        places = np.searchsorted(everyone, guilty[: spare + 1])
        gap = (len(everyone) - places[-1]) / len(guilty)
        first = int(np.argmax(places - 2 * _BEYOND_THE_EDGE * gap * np.arange(len(places))))
        if not (below := int(places[first])):
            continue
        lowest = everyone[max(below - 1 - floor(_BEYOND_THE_EDGE * gap) * (gap > 1), 0)]
        threshold = _roundest(float(lowest), float(guilty[first]))
        edge = guilty[min(first + _AT_THE_EDGE, len(guilty)) - 1]
        yield _Candidate(Condition(field.name, test, sign * threshold), figures > threshold, 0, figures <= edge)


def _is_significant(one: _Candidate, is_guilty: Array, among: Array, fields: int) -> bool:
    allowed = log(_FALSE_ALARMS / _TESTS / fields) - one.tries
    if one.judged_among is None:
        return _log_chance(one.matches, is_guilty, among) <= allowed
    return _log_chance(one.matches, is_guilty, among & one.judged_among) <= min(allowed, log(_SHARP_EDGE))


def _search(fields: Sequence[LoggedField], is_guilty: Array, among: Array, strays: int) -> list[_Candidate]:
    """Adds the most telling condition, among the requests that meet the earlier ones, until none is significant."""
    found: list[_Candidate] = []
    left, least = among, int((is_guilty & among).sum()) - strays
    while len(found) < _MOST_CONDITIONS:
        best, best_chance, spare = None, inf, int((is_guilty & left).sum()) - least
        for field in fields:
            for one in (*_by_value(field, is_guilty, left, spare), *_by_threshold(field, is_guilty, left, spare)):
                chance = _log_chance(one.matches, is_guilty, left) + one.tries * (one.condition.test == "one_of")
                if chance < best_chance - _ALIKE and _is_significant(one, is_guilty, left, len(fields)):
                    best, best_chance = one, chance
        if not best:
            break
        found.append(best)
        left = left & best.matches
    for at in range(len(found) - 2, -1, -1):  # a later condition may have made an earlier one needless
        rest = np.all([among, *(one.matches for one in found[:at] + found[at + 1 :])], axis=0)
        if _log_chance(found[at].matches, is_guilty, rest) > log(_FALSE_ALARMS):
            del found[at]
    return found


def _follows_the_clock(field: LoggedField, times: Array, among: Array) -> bool:
    if field.numbers is None or (known := among & np.isfinite(field.numbers + times)).sum() < 3:
        return False
    ranks = [np.unique(one[known], return_inverse=True)[1] for one in (field.numbers, times)]
    return all(one.any() for one in ranks) and bool(np.abs(np.corrcoef(ranks)).min() > _FOLLOWS_THE_CLOCK)


def compare(fields: Sequence[LoggedField], is_guilty: Array, among: Array, times: Array | None = None) -> Comparison:
    """`is_guilty` and `among` are masks of the log's rows. The guilty are among those compared.
    Of fields that mark out the same requests, the first is named."""
    fields = [one for one in fields if times is None or not _follows_the_clock(one, times, among)]
    guilty, others = int(is_guilty.sum()), among & ~is_guilty
    found, matches, chance = list[_Candidate](), among, 0.0
    for strays in dict.fromkeys((0, floor(_STRAYS * guilty))) if guilty else ():
        some = _search(fields, is_guilty, among, strays)
        meet_them = np.all([among, *(one.matches for one in some)], axis=0)
        if (own := _log_chance(meet_them, is_guilty, among)) < chance + log(_FALSE_ALARMS) * (2 if found else 1):
            found, matches, chance = some, meet_them, own
    counts = guilty, int((matches & is_guilty).sum()), int(others.sum()), int((matches & others).sum())
    return Comparison(tuple(one.condition for one in found), *counts, len(fields))
