"""Judges a JVM's heap. Its RSS says little, so it is a leak only if the old generation's floors keep rising. A floor is
the lowest use in a stretch of the run, which is what a collection left."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ...capture.format.image import Array
from ...capture.model import Capture
from ...sizes import MIB
from ..evidence import JvmHeap
from ..finding import Amount, Finding
from ..tables.progress import Axes
from ..tables.serving import Serving
from .watched import keeps_rising, rate_between, serving_window

_LEAST_GROWTH = 4 * MIB
"""The least rise of the floors that counts as growth."""
_LEAST_FLOORS = 4
"""A leak needs this many collections of the old generation, as `keeps_rising` needs four points."""
_MOST_FLOORS = 8
"""The most stretches that the run is cut into. With many collections, each floor is then the lowest of several."""
_UNSTEADY_RISE_PARTS = 10
"""Floors that rose unevenly make the heap undecided if the rise is at least the last floor divided by this."""
_ZGC_FULL = 0.5
"""A ZGC heap whose floor is at least this share of its maximum is undecided, as its garbage could hide a leak."""
_ZGC_WARM_UP_PAUSES = 9
"""The pauses that ZGC's warm-up makes, which are left out.
Its first three cycles come at a tenth, a fifth and three tenths of the heap, whatever is live."""


def _floors(heap: Array, starts: Array) -> Array:
    """The lowest sample in each of a few stretches, which begin at some of `starts`."""
    count = min(_MOST_FLOORS, max(_LEAST_FLOORS, len(starts) // 2))
    stretches = np.split(heap, [part[0] for part in np.array_split(starts, count)])[1:]
    return np.array([stretch[stretch["old"].argmin()] for stretch in stretches])


def _is_steady(floors: Array) -> bool:
    return bool(floors["old"][-1] - floors["old"][0] >= _LEAST_GROWTH) and keeps_rising(floors["time"], floors["old"])


def _rise(floors: Array) -> float:
    """The rise from the first floor to the last, at the lower of the slopes to the last two. A concurrent collector
    leaves garbage in some floors, which only ever adds."""
    gained, seconds = (floors[name][-2:] - floors[name][0] for name in ("old", "time"))
    return float((gained / seconds).min() * seconds[-1])


def _floors_between_collections(heap: Array, after: Array) -> Array:
    """The floors of the old generation, with some from before the first collection if that came late.
    A collector may leave the old generation alone until it is half full. The last few floors then say little."""
    floors, first = _floors(heap, after), after[0]
    if _is_steady(floors) or first <= max(len(heap) // 2, _LEAST_FLOORS):
        return floors
    return np.concatenate([_floors(heap[:first], np.arange(first)), floors])


def _judge(axes: Axes, pid: int, heap: Array) -> Finding:
    last, collections = heap[-1], heap["old_collections"]
    after = np.flatnonzero(np.diff(collections) > 0) + 1
    after = after[collections[after] > (_ZGC_WARM_UP_PAUSES if last["zgc_maximum"] else 0)]
    # The floors show what is live only if there were several collections, and one came in the last third.
    is_collected = len(after) >= _LEAST_FLOORS and heap["time"][after[-1]] > heap["time"][len(heap) * 2 // 3]
    floors = _floors_between_collections(heap, after) if is_collected else _floors(heap, np.arange(len(heap)))
    old, growth = floors["old"], float(floors["old"][-1] - floors["old"][0])
    evidence = JvmHeap(
        state="level",
        used=last["used"],
        committed=last["committed"],
        old=last["old"],
        lowest_old=old[-1],
        collections=len(after),
    )
    amount = Amount.exactly(last["committed"])
    level = Finding(verdict="bounded", reason="jvm-heap", evidence=evidence, kind="jvm", pids=(pid,), amount=amount)
    doubtful = replace(level, verdict="undecided", reason="maybe-garbage")
    if is_steady := _is_steady(floors):
        growth = max(_rise(floors), growth / 2)
    if is_steady or old[-2:].min() - old[: len(old) // 2].max() >= max(_LEAST_GROWTH, old[-1] / _UNSTEADY_RISE_PARTS):
        rising = replace(
            doubtful,
            evidence=replace(evidence, state="rising"),
            amount=Amount.exactly(growth),
            rate=rate_between(axes, floors["time"][0], floors["time"][-1], growth),
        )
        return replace(rising, verdict="leak", reason="steady") if is_steady and is_collected else rising
    if last["zgc_maximum"] and (old[-1] >= _ZGC_FULL * last["zgc_maximum"] or not is_collected):
        # ZGC publishes its use before it compacts, and left to itself collects only when the heap is nearly full.
        return replace(doubtful, evidence=replace(evidence, state="unknown"))
    return level


def find_jvm_growth(capture: Capture, serving: Serving, axes: Axes) -> Iterator[Finding]:
    everything = capture.watched.jvm
    for pid in np.unique(everything["pid"]).astype(int).tolist():
        heap = everything[(everything["pid"] == pid) & serving_window(serving, everything["time"])]
        if len(heap) >= _LEAST_FLOORS:
            yield _judge(axes, pid, heap)
