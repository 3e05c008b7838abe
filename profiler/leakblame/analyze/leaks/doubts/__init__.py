"""Other explanations for growth, from knowledge of runtimes. Each may take a verdict of `leak` away, but never give
one."""

from ...stats.model import Reason
from ..case import Case
from ..judge import Judge
from . import garbage
from .turnover import is_turnover
from .warm_up import may_be_warming

_RELEASED_SHARE = 0.5
"""Growth is `released` if over this share of its bytes was freed once the traffic had stopped."""


def _explanation(judge: Judge, case: Case) -> Reason | None:
    lifetimes = judge.lifetimes
    if case.reason in (Reason.SAWTOOTH, Reason.EVICTS):
        return Reason.GARBAGE if garbage.is_freed_by_the_collector(lifetimes, case.rows) else None
    if not judge.level(case.rows):
        return None
    suspects, held_by = judge.leaked(case), judge.holders.held_by(judge.holder_of(case))
    if held_by.status == "garbage":
        is_never_collected = held_by.is_collector_off or garbage.has_outlived_a_collection(lifetimes, suspects)
        if not is_never_collected:
            return Reason.GARBAGE
    if case.verdict == "bounded":
        return None
    if case.verdict == "leak" and is_turnover(lifetimes, suspects):
        return Reason.MAYBE_REPLACING
    if case.verdict == "leak" and may_be_warming(judge, case, suspects):
        return Reason.MAYBE_WARMING
    if held_by.status == "garbage":
        return None
    if held_by.reason == "free-list" and garbage.fit_in_free_lists(lifetimes, suspects):
        return Reason.GARBAGE
    if held_by.status == "unknown" and (reason := garbage.doubt(lifetimes, case.rows, suspects)):
        return reason
    weight = lifetimes.weight[suspects]
    freed_when_idle = lifetimes.died[suspects] < lifetimes.serving.idle_until[lifetimes.process[suspects]]
    return Reason.RELEASED if weight[freed_when_idle].sum() > _RELEASED_SHARE * weight.sum() else None


def with_doubts(judge: Judge, case: Case) -> Case:
    reason = _explanation(judge, case)
    return case.explained_as(reason) if reason else case
