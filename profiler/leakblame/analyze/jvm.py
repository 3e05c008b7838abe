"""A JVM's heap. Its RSS says little: it leaks if what collections leave of its old generation keeps rising."""

from collections.abc import Iterator

import numpy as np

from ..capture.image import Array
from ..sizes import MIB, format_size
from .axes import Axes
from .finding import Finding
from .kept import Kept
from .outside import add_rates, keeps_rising, serving_window

_LEAST_GROWTH = 4 * MIB
_LEAST_FLOORS, _MOST_FLOORS = 4, 8
_ZGC_WARM_UP_PAUSES = 9
"""Its first three cycles come at a tenth, a fifth and three tenths of the heap, whatever is live."""


def _floors(heap: Array, starts: Array) -> Array:
    """The lowest sample in each of a few stretches, which begin at some of `starts`."""
    count = min(_MOST_FLOORS, max(_LEAST_FLOORS, len(starts) // 2))
    stretches = np.split(heap, [part[0] for part in np.array_split(starts, count)])[1:]
    return np.array([stretch[stretch["old"].argmin()] for stretch in stretches])


def _judge(axes: Axes, pid: int, heap: Array) -> Finding:
    last, collections = heap[-1], heap["old_collections"]
    after = np.flatnonzero(np.diff(collections) > 0) + 1
    after = after[collections[after] > (_ZGC_WARM_UP_PAUSES if last["zgc_maximum"] else 0)]
    is_collected = len(after) >= _LEAST_FLOORS and heap["time"][after[-1]] > heap["time"][len(heap) * 2 // 3]
    floors = _floors(heap, after if is_collected else np.arange(len(heap)))
    old, growth = floors["old"], float(floors["old"][-1] - floors["old"][0])
    finding = Finding("bounded", "jvm", pid, round(last["committed"]), "", reason="jvm-heap")
    finding.facts = {f"{name}_bytes": round(last[name]) for name in ("used", "committed", "old")}
    finding.summary = (
        f"{format_size(last['committed'])} of JVM heap in process {pid}, whose old generation holds "
        f"{format_size(old[-1])} and is not rising steadily"
    )
    is_steady = growth >= _LEAST_GROWTH and keeps_rising(floors["time"], old)
    if is_steady or old[-2:].min() - old[: len(old) // 2].max() >= max(_LEAST_GROWTH, old[-1] / 10):
        finding.bytes = finding.bytes_low = finding.bytes_high = round(growth)
        rate = add_rates(axes, finding, floors["time"][0], floors["time"][-1], growth)
        finding.summary = f"{rate} in the old generation of the JVM ({pid})"
        if is_steady and is_collected:
            finding.verdict, finding.reason = "leak", "steady"
            finding.details = [
                f"{format_size(growth)} so far, measured at its lowest through {len(after)} collections."
            ]
            finding.advice = f"Compare two runs of `jcmd {pid} GC.class_histogram` to find the class."
            return finding
        finding.summary += ", which may be garbage that awaits a collection"
    elif last["zgc_maximum"] and (old[-1] >= last["zgc_maximum"] / 2 or not is_collected):
        # It publishes its use before it compacts, and left to itself collects only when the heap is nearly full.
        finding.summary = (
            f"{format_size(last['committed'])} of JVM heap in process {pid}, of which ZGC does not say how much is live"
        )
    else:
        return finding
    finding.verdict, finding.reason = "undecided", "maybe-garbage"
    finding.advice = f"Run `jcmd {pid} GC.run` eight or more times through the recording."
    return finding


def find_jvm_growth(kept: Kept, axes: Axes) -> Iterator[Finding]:
    everything = kept.capture.watched.jvm
    for pid in np.unique(everything["pid"]).astype(int).tolist():
        heap = everything[(everything["pid"] == pid) & serving_window(kept, everything["time"])]
        if len(heap) >= _LEAST_FLOORS:
            yield _judge(axes, pid, heap)
