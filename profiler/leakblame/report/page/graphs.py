"""The data of the page's flame graphs. Each sample has the index on the page of its finding or its peak, or -1."""

import re
from collections.abc import Sequence

import numpy as np

from ...analyze.analysis import Analysis
from ...analyze.tables import blame
from ...analyze.tables.lifetimes import KIND_NAMES
from ...analyze.views import holding, profile, ranking
from ...capture.format.image import Array
from ...capture.format.layout import Kind
from ...capture.stacks import Frame, Stacks
from .. import svg
from ..document import Describer, Json
from ..sentences import holders

MOST_SAMPLES = 20_000
_MOST_NODES = 100_000
_MOST_FRAMES = 15_000
_MOST_HOLDINGS = 5000
_HOP_OF_A_PATH = re.compile(r"(?:<[^>]*>|\"[^\"]*\"|[^.])+")

Places = dict[int, int]
"""Maps each case of one analysis that has a finding to the index of that finding on the page."""


def _cut(text: str | None, most: int) -> str:
    return f"{text[: most - 1]}…" if text and len(text) > most else text or ""


def _own_sizes(analysis: Analysis, samples: Array, held: Array) -> Array:
    """Divides the bytes that each request is known to hold, `held`, among its samples. The samples' weights cannot be
    used for this, since a weight also stands for other requests' blocks."""
    lifetimes, rows = analysis.lifetimes, samples["row"]
    sizes = (lifetimes.size - lifetimes.untouched)[rows] * ranking.counts_against_its_request(
        analysis.judge, analysis.cases
    )[rows]
    sizes[samples["request"] < 0] = 0
    totals = np.bincount(samples["request"] + 1, sizes, len(held) + 1)
    return np.asarray(sizes * (np.append(0, held) / np.maximum(totals, 1e-9))[samples["request"] + 1])


class Flame:
    """Builds the flame graph's data. Only the heaviest samples keep their stacks. The rest are summed without one, so
    that the page stays small and every total stays right."""

    def __init__(self, describer: Describer) -> None:
        self._describer, self._stacks = describer, Stacks()
        self._frames: dict[Frame, int] = {}
        self._captures: list[str] = []
        self._samples: list[list[object]] = []
        self._of_requests: list[list[object]] = []

    def _node(self, frames: list[Frame]) -> int:
        if len(self._stacks.parents) > _MOST_NODES or len(self._frames) > _MOST_FRAMES:
            return 0
        node = 0
        for frame in blame.shown(frames):
            self._frames.setdefault(frame, len(self._frames))
            node = self._stacks.child(node, frame)
        return node

    def _rows(self, analysis: Analysis, found: Array, places: Places, most: int) -> list[list[object]]:
        capture, keys = analysis.capture, ("label", "request", "kind", "group", "case")
        found = profile.merged(found, "stack", *keys)
        found = found[np.lexsort([-found["bytes"], found["group"] > 0])]
        found["stack"][most:] = 0
        found = np.concatenate([found[:most], profile.merged(found[most:], *keys)])
        nodes = {stack: self._node(capture.stacks.path(stack)) for stack in dict.fromkeys(found["stack"].tolist())}
        rows: list[list[object]] = []
        for stack, label, request, kind, group, case, size in found[["stack", *keys, "bytes"]].tolist():
            names = capture.labels[label] if label >= 0 else None, capture.request_id(request) if request >= 0 else None
            rows.append([nodes[stack], *names, KIND_NAMES[Kind(kind)], group, places.get(case, -1), round(size, 2)])
        return rows

    def add(self, analysis: Analysis, found: Array, held: Array, named: Array, places: Places, most: int) -> None:
        """Adds the samples `found` of one analysis, of which `most` keep their stacks. `held` has the bytes that each
        request is known to hold. The requests in `named` get samples of their own, so that each can be shown alone."""
        of_requests = found[np.isin(found["request"], named)]
        of_requests["bytes"] = _own_sizes(analysis, of_requests, held)
        self._add(analysis, found, of_requests, places, most)

    def add_peak(self, analysis: Analysis, found: Array, of_requests: Array, place: int, most: int) -> None:
        """Adds what was live at the peak at `place`. `of_requests` are for the requests that can be shown alone."""
        self._add(analysis, found, of_requests, {-1: place}, most)

    def _add(self, analysis: Analysis, found: Array, of_requests: Array, places: Places, most: int) -> None:
        self._captures.append(str(analysis.capture.path))
        own = self._rows(analysis, of_requests[of_requests["bytes"] > 0], places, most)
        self._of_requests += [[*row, len(self._captures) - 1] for row in own]
        found = found.copy()
        found["request"] = -1
        self._samples += self._rows(analysis, found, places, most)

    def data(self) -> Json:
        described = map(self._describer.frame, self._frames)
        return {
            "frames": [
                [_cut(svg.frame_name(frame), 160), fields["owner"], frame.language, _cut(fields["source"], 120)]
                for frame, fields in zip(self._frames, described, strict=True)
            ],
            "parents": self._stacks.parents,
            "frameOf": [self._frames.get(frame, -1) for frame in self._stacks.frames],
            "captures": self._captures,
            "samples": self._samples,
            "ofRequests": self._of_requests,
        }


def by_holder(analyses: Sequence[Analysis], places: Sequence[Places], describer: Describer) -> Json:
    """The data of the flame graph by holder. The smallest holdings are summed under no holder, so that the total stays
    right."""
    found = [
        one._replace(case=own.get(one.case, -1))
        for analysis, own in zip(analyses, places, strict=True)
        for one in holding.holdings(analysis)
    ]
    found.sort(key=lambda one: -one.bytes)
    boxes: dict[tuple[str, str, str], int] = {}
    samples: list[tuple[list[int], int, int, float]] = []
    for held_by, site, group, finding, size in found[:_MOST_HOLDINGS]:
        holder, remark = holders.held(held_by) if held_by.status != "unknown" else ("unknown", "")
        *above, last = _HOP_OF_A_PATH.findall(holder) or [holder]
        frame = describer.frame(site)
        path = [(hop, "holder", "") for hop in above]
        path += [(last, "holder", remark)]
        path += [(_cut(svg.frame_name(site), 160), frame["owner"], _cut(frame["source"], 120))] * bool(site.file)
        samples.append(([boxes.setdefault(box, len(boxes)) for box in path], group, finding, round(size, 2)))
    rest: dict[tuple[int, int], float] = {}
    for one in found[_MOST_HOLDINGS:]:
        rest[one.group, one.case] = rest.get((one.group, one.case), 0) + one.bytes
    samples += [([], group, finding, round(size, 2)) for (group, finding), size in rest.items()]
    return {"boxes": list(boxes), "samples": samples}
