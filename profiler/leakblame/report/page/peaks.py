"""The data of the page's peaks. They are in the document's order, and a peak's place is its index there."""

from collections.abc import Sequence

import numpy as np

from ...analyze.analysis import Analysis
from ...analyze.views import profile
from ...capture.format.image import Array
from ..document import Describer, Json, all_peaks
from ..sentences import overview
from . import graphs
from .request_table import MOST_REQUESTS

_MOST_SAMPLES_OF_ONE = 2000
_LEAST_REQUESTS = 3
_MOST_LABELS = 50


def frame_lines(stack: list[Json], site: Json | None) -> list[list[object]]:
    """The lines of an article's stack, for a finding too."""
    return [[overview.place(frame), frame["source"], frame == site] for frame in overview.telling_frames(stack, site)]


def _of_requests(analysis: Analysis, found: Array, ids: set[str]) -> Array:
    """The samples of the requests with these IDs."""
    named = [at for at in np.unique(found["request"]).tolist() if at >= 0 and analysis.capture.request_id(at) in ids]
    return np.asarray(found[np.isin(found["request"], named)])


def _peak(found: Json, replica: int, is_a_fleet: bool, most_requests: int) -> Json:
    site = max(found["sites"], key=lambda one: one["extra_bytes"])["site"] if found["stack"] else None
    return {name: found[name] for name in ("summary", "advice", "device", "bytes", "at", "phase")} | {
        "replica": replica,
        "isNotable": found["is_notable"],
        "ranOut": found["ran_out"],
        "inFlight": found["in_flight"],
        "where": f"In {found['capture']}." if is_a_fleet else "",
        "details": found["details"],
        "frames": frame_lines(found["stack"], site),
        "requests": [
            [one["id"], one["label"], one["site"] and overview.place(one["site"]), one["bytes"]]
            for one in found["requests"][:most_requests]
        ],
    }


def _by_label(document: Json) -> Json:
    names = "label", "unit", "device", "capture", "count", "p50_bytes", "p99_bytes", "max_bytes"
    largest = sorted(document["request_peaks"], key=lambda one: -one["max_bytes"])
    return {"rows": [{name: one[name] for name in names} for one in largest[:_MOST_LABELS]], "total": len(largest)}


def data(analyses: Sequence[Analysis], document: Json, describer: Describer) -> Json:
    """Every peak can be chosen. Those that the report speaks of share one allowance of samples and requests, and the
    others a second, so that a large fleet has less detail for each. Their stacks are kept apart from those of what
    survived, so that neither crowds the other out."""
    peaks, whole, is_a_fleet = all_peaks(analyses), overview.whole_peaks(document), len(analyses) > 1
    foremost = [*whole, *(at for at, (peak, _) in enumerate(peaks) if peak.ran_out)]
    flame, each = graphs.Flame(describer), {}
    for places in (foremost, [at for at in range(len(peaks)) if at not in foremost]):
        for at in places:
            peak, analysis = peaks[at]
            most_requests = max(MOST_REQUESTS // len(places), _LEAST_REQUESTS)
            each[at] = _peak(document["peaks"][at], analyses.index(analysis), is_a_fleet, most_requests)
            found = profile.at_peak(analysis, peak)
            own = _of_requests(analysis, found, {one.id for one in peak.requests[:most_requests]})
            flame.add_peak(analysis, found, own, at, min(graphs.MOST_SAMPLES // 2 // len(places), _MOST_SAMPLES_OF_ONE))
    return {
        "each": [each[at] for at in range(len(peaks))],
        "whole": whole,
        "comeFirst": overview.peaks_come_first(document),
        "flame": flame.data(),
        "byLabel": _by_label(document),
        "isAFleet": is_a_fleet,
    }
