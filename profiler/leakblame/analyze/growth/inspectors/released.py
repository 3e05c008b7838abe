"""Work that queues up under traffic, and is freed once that has stopped."""

from ..case import Case
from ..decide import Note
from ..judge import Judge


def inspect(judge: Judge, case: Case) -> Note | None:
    lifetimes = judge.lifetimes
    if case.verdict == "bounded" or not len(rows := judge.leaked(case)):
        return None
    was_freed = lifetimes.died[rows] < lifetimes.serving.idle_until[lifetimes.process[rows]]
    return Note.RELEASED if lifetimes.weight[rows[was_freed]].sum() > lifetimes.weight[rows].sum() / 2 else None
