"""What the request log says of the requests behind a finding or a peak."""

import json

from ...analyze.peak_evidence import ByLog
from ...analyze.stats.conditions import Condition
from ...capture.logged_fields import Value
from .phrases import count

_FEW = 5
"""With fewer guilty requests than this, or fewer others, hardly any condition could have been found."""
_MOST_GROUPS = 4


def _value(value: Value) -> str:
    return json.dumps(value, ensure_ascii=False)


def _condition(condition: Condition) -> str:
    field, test, value = condition
    if test == "present" or value is None:
        return f"{field} is {'absent' if value is None else 'present'}"
    if test in ("above", "below"):
        return f"{field} is {test} {value:,}"
    return f"{field} is {' or '.join(map(_value, value)) if isinstance(value, tuple) else _value(value)}"


def when(by_log: ByLog | None) -> str:
    """The end of a first line, or nothing. A threshold is an estimate, so it gets no "only"."""
    if not by_log or not (found := by_log.comparison).conditions:
        return ""
    only = "" if any(one.test in ("above", "below") for one in found.conditions) else "only "
    how = only if found.guilty_matching == found.guilty else "nearly always "
    return f", {how}when {' and '.join(map(_condition, found.conditions))}"


def _percent(share: float) -> str:
    return "none" if not share else "under 1%" if share < 0.005 else f"{share:.0%}"


def details(by_log: ByLog | None, did: str) -> list[str]:
    """`did` is what the guilty requests were seen to do."""
    if not by_log:
        return []
    found, guilty = by_log.comparison, f"{count(by_log.comparison.guilty, 'request')} seen to {did}"
    if not found.guilty:
        return [f"None of the requests seen to {did} is in the log."]
    if found.conditions:
        some = "all" if found.guilty_matching == found.guilty else f"{found.guilty_matching:,} of the"
        others = f"{_percent(found.others_matching / found.others)} of {count(found.others, 'other')}"
        said = f"By the log, that holds for {some} {guilty}, and for {others} like them."
    elif not found.fields:
        said = "The log has no field to compare these requests by."
    elif found.others < _FEW:
        said = f"The log has too few other requests like the {guilty} to compare them with."
    elif found.guilty < _FEW:
        said = f"The log has only {guilty}, too few to tell what marks them out."
    else:
        said = f"None of the log's {count(found.fields, 'field')} marks out the {guilty}."
    groups = [f"{'(none)' if name is None else name} {_percent(share)}" for name, share in by_log.groups]
    more = ", …" * (len(groups) > _MOST_GROUPS)
    return [said, *([f"By {by_log.grouped_by}: {', '.join(groups[:_MOST_GROUPS])}{more}."] if groups else [])]
