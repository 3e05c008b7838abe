"""Each inspector knows one thing about runtimes or holders, and may add a note to a case. None gives a verdict."""

from collections.abc import Callable, Sequence

from ..case import Case
from ..decide import Note
from ..judge import Judge
from . import attribute_cache, connections, garbage, item_count, limits, mixture, released, turnover, warm_up

Inspector = Callable[[Judge, Case], Note | None]

OF_EVERY_CASE: list[Inspector] = [
    connections.inspect,
    garbage.inspect,
    item_count.inspect,
    released.inspect,
    turnover.inspect,
    warm_up.inspect,
]
OF_A_WHOLE: list[Inspector] = [limits.inspect, attribute_cache.inspect, mixture.inspect]
"""These need all of a cause's parts, so they run after joining."""


def inspected(judge: Judge, case: Case, inspectors: Sequence[Inspector] = OF_EVERY_CASE) -> Case:
    return case.noting(*filter(None, (inspect(judge, case) for inspect in inspectors)))
