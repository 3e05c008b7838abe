"""What a change did to the highest peaks, and to each label's own."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

from ...sizes import MIB
from ..analysis import Analysis

_SLACK, _LEAST = 1.15, 8 * MIB
"""Two peaks differ if one is this many times the other, and this many bytes more. Runs never overlap their requests in
quite the same way."""
_LEAST_REQUESTS = 12


class PeakChange(NamedTuple):
    change: Literal["worse", "same", "better"]
    of: Literal["start-up", "serving", "request", "step"]
    """A phase's highest peak, or the p99 of a label's requests or steps."""
    device: int | None
    label: str | None
    before: float
    after: float
    in_flight: tuple[int, int] | None


def _change(before: float, after: float) -> Literal["worse", "same", "better"]:
    if abs(after - before) < _LEAST or max(before, after) < _SLACK * min(before, after):
        return "same"
    return "worse" if after > before else "better"


def differences(before: Analysis, after: Analysis) -> Iterator[PeakChange]:
    """Captures from before format 3 lack every peak that fell between two samples, so they are not compared."""
    if min(one.capture.manifest.format for one in (before, after)) < 3:
        return
    old, new = ({(one.phase, one.device): one for one in reversed(analysis.peaks)} for analysis in (before, after))
    for (phase, device), was in reversed(old.items()):
        if now := new.get((phase, device)):
            flying = was.in_flight, now.in_flight
            yield PeakChange(_change(was.bytes, now.bytes), phase, device, None, was.bytes, now.bytes, flying)
    own = {(one.unit, one.device, one.label): one for one in after.own_peaks if one.count >= _LEAST_REQUESTS}
    for one in (one for one in before.own_peaks if one.count >= _LEAST_REQUESTS):
        if other := own.get((one.unit, one.device, one.label)):
            yield PeakChange(_change(one.p99, other.p99), one.unit, one.device, one.label, one.p99, other.p99, None)
